PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
TRAIN := OMP_NUM_THREADS=1 $(BIN)/petdenoise train --cache runs/cache

.PHONY: light setup demo test lint docs data model

# Every command but `train`, without PyTorch.
light: .venv/light

# Everything, with the tools for development.
setup: .venv/installed

demo: light
	$(BIN)/petdenoise demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest

lint: setup node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npm run --silent lint

# The manual as a web site, in site/.
docs: setup
	$(BIN)/mkdocs build --strict

# Downloads those of the public scans that ../shared/data lacks.
data: light
	$(BIN)/python scripts/fetch_data.py

# Trains the default model and the noise estimator again, into runs/default, after `make data`. The same command resumes.
model: setup runs/start
	$(TRAIN) --method shipped --finetune-from runs/start --out runs/default

# Training starts from the weights of an earlier commit. That commit's own `make model` says how they were made.
runs/start:
	mkdir -p $@
	git archive 2721654 models/model.json models/model.onnx models/model.pt | tar -x -C $@

# highdicom is named for Python 3.14, where it must come without its own requirements.
.venv/light: pyproject.toml constraints.txt requirements-site.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("petdenoise needs Python 3.11 or later. Name one, as in: make demo PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) --requirement requirements-site.txt
	$(INSTALL) --no-deps highdicom --editable .
	touch $@

# The linter and the type checker of the pages' scripts.
node_modules: package-lock.json
	npm ci --silent --no-audit --no-fund --ignore-scripts
	touch $@

.venv/installed: .venv/light
	$(INSTALL) --editable '.[dev]'
	touch $@
