"""Build the Model Zoo's zip, and beside it the same files as a folder, which is also a Hugging Face repository.

python scripts/pack_bundle.py                                                 the shipped models
python scripts/pack_bundle.py --model runs/site --name site_pet --authors ME  a model that you trained
"""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from petdenoise.denoising.model import CODE, FILES, PARENT, model_folder
from petdenoise.denoising.model_info import Description
from petdenoise.errors import InputError
from petdenoise.evaluation.safety.card import CARD, battery_section, card_text
from petdenoise.resources import CLASSIFIER, CONFIGS, METHODS, NOISE_ESTIMATOR
from petdenoise.staging import require_free, staged
from petdenoise.training.run.settings import PACKED_DEFAULTS, RUN_RECORD, methods_in, read_config, recorded_config
from petdenoise.training.saving.own_code import copy_sources, imports_of, package_sources
from petdenoise.workflows.network import network_definition

CHECKOUT = Path(__file__).resolve().parents[1]
PACKAGE = CHECKOUT / "bundle" / "petdenoise"
SHIPPED_NAME = "pet_denoising"
TAGS = ("PET", "denoising", "low-dose", "DICOM", "MONAI")
OWN_COMMANDS = ("denoise",)
SHIPPED_COMMANDS = (*OWN_COMMANDS, "demo", "inspect", "convert", "simulate", "train", "evaluate", "battery")
# Where a run's files lay, its fold and its hardware.
_OF_ONE_RUN = (
    *("bundle_root", "output_dir", "dataset_dir", "cache_dir", "held_out_dir", "classifier_dir"),
    *("site_cases", "cases", "fold", "device", "initialize"),
)
_LITTER = shutil.ignore_patterns("__pycache__", ".*")
_providers = cache(packages_distributions)

_CARD = """\
# {name}

### Authors

{authors}

### Tags

{tags}

{body}

## Additional usage steps

Run these in the bundle's folder:

```sh
pip install -r requirements.txt
python -m monai.bundle run inference --config_file configs/inference.json --dataset_dir IN --output_dir OUT{extras}
python -m monai.bundle run training --config_file {training}
python -m monai.bundle run evaluation --config_file configs/evaluate.yaml
python -m petdenoise --help
```

{notes}

The DICOM node, the acceptance tests and the reader studies are not in the bundle. Install petdenoise for them.

## References

{references}

## License

The code is under the [Apache License 2.0](../LICENSE). [data_license.txt](data_license.txt) credits the data.
"""

_NO_RESULTS = """\
## Performance

Its authors have stated no results.
"""


def pack(arguments: argparse.Namespace) -> Path:
    metadata = json.loads((CONFIGS / "metadata.json").read_bytes())
    name = arguments.name or SHIPPED_NAME
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise InputError(name, "cannot name a bundle", "Use letters, digits and underscores")
    if arguments.model and (name == SHIPPED_NAME or not arguments.authors):
        raise InputError(arguments.model, "would pass for the shipped model", "Give --name and --authors")
    folder, archive = arguments.out / name, arguments.out / f"{name}_v{metadata['version']}.zip"
    require_free(folder)
    with staged(archive) as draft:
        root = draft.with_name(name)
        _copy([CHECKOUT / "LICENSE", CHECKOUT / "CITATION.cff"], root)
        card = _add_own_model(root, metadata, arguments) if arguments.model else _add_shipped_models(root)
        _add_package(root, OWN_COMMANDS if arguments.model else SHIPPED_COMMANDS, metadata["required_packages_version"])
        _write_metadata(root, metadata)
        _write_cards(root, metadata, card)
        shutil.make_archive(str(draft.with_suffix("")), "zip", draft.parent, name)
    return archive


def _add_shipped_models(root: Path) -> dict[str, str]:
    """Add them with all configs and the manual. Returns the fields of the card."""
    for part in ("configs", "docs", "models"):
        shutil.copytree(CHECKOUT / part, root / part, ignore=_LITTER)
    return {
        "body": _read(root / "docs" / "model.md"),
        "extras": "",
        "training": "configs/train.yaml",
        "notes": "[The bundle's page](distribution.md) covers MONAI Label and `monai.bundle.load`.",
    }


def _add_own_model(root: Path, metadata: dict[str, Any], arguments: argparse.Namespace) -> dict[str, str]:
    """Add a user's model as the bundle's default, with its configs and its data's terms. Returns the card's fields."""
    source = model_folder(arguments.model)
    model = Description.load(source / "model.json")
    _copy((source / name for name in FILES), root / "models")
    shutil.copytree(NOISE_ESTIMATOR, root / "models" / NOISE_ESTIMATOR.name)
    inference = json.loads((CONFIGS / "inference.json").read_bytes())
    _copy((CONFIGS / name for name in ("evaluate.yaml", "logging.conf", "multi_gpu_train.yaml")), root / "configs")
    _write_json(root / "configs" / "inference.json", inference | {"network_def": network_definition(model)})
    training = _add_training(root, source, model)
    _describe(metadata, model, arguments)

    terms = _read(arguments.data_license) if arguments.data_license else "Its authors have not described its data.\n"
    inherited = "This applies to the noise estimator, and to any model that was fine-tuned from one of petdenoise's."
    (root / "docs").mkdir()
    parts = f"The model {arguments.name}", terms, inherited, _read(CHECKOUT / "docs" / "data_license.txt")
    (root / "docs" / "data_license.txt").write_text("\n\n".join(parts), encoding="utf-8")
    _add_code(root, source / CODE, metadata["required_packages_version"], json.dumps(model.network))

    card = _read(source / CARD) if (source / CARD).is_file() else card_text(model)
    card = f"{_read(arguments.card)}\n{battery_section(card)}" if arguments.card else f"{card}\n{_NO_RESULTS}"
    origin = f"\n## Origin\n\n{model.origin}" if model.origin else ""
    extras = "".join(f' "--extras#{kind}" {kind.upper()}' for kind in model.channels[1:])
    return {"body": card + origin, "extras": extras, **training}


def _describe(metadata: dict[str, Any], model: Description, arguments: argparse.Namespace) -> None:
    """Replace all in the metadata that speaks of the shipped model."""
    metadata.pop("eval_metrics", None)
    source = f"{model.origin or ''} See docs/data_license.txt".strip()
    metadata |= {"name": arguments.name, "authors": arguments.authors, "data_source": source}
    metadata["copyright"] += f" and {arguments.authors}"
    image, pred = metadata["network_data_format"]["inputs"]["image"], metadata["network_data_format"]["outputs"]["pred"]
    image["spatial_shape"] = pred["spatial_shape"] = [f"{max(size, 16)}*n" for size in model.tiling.multiple]
    image["num_channels"] = len(model.channels)
    for number, kind in enumerate(model.channels[1:], start=1):
        image["channel_def"][str(number)] = kind
        metadata["image_classes"] += f"; {kind.upper()} of the same patient"


def _add_training(root: Path, source: Path, model: Description) -> dict[str, str]:
    """Write configs/train.json, which trains this model, and add what that needs. Returns what the card says of it."""
    stock, run = read_config(), source.resolve().parent
    if (run / RUN_RECORD).is_file():
        config, notes = (
            recorded_config(run / RUN_RECORD),
            "`train.json` has the settings of the run that made this model.",
        )
    else:
        config = read_config(["diffusion"] if model.sampled else [])
        config |= {"name": model.name, "network_def": model.network, "channels": model.channels}
        config["residual"] = (model.adapter or {}).get("residual")
        notes = "`train.json` trains this model's network with the default settings, as its own are not known."
    needs_scans = config.get("dataset_dir") or (len(model.channels) > 1 and not config.get("phantoms"))
    if config["finetune"] and (run / PARENT).is_dir():
        shutil.copytree(run / PARENT, root / "models" / PARENT)
        config["finetune"] = f"$@bundle_root + '/models/{PARENT}'"
        notes += f" It starts from the same parent, `models/{PARENT}`. `--finetune true` starts from this model."
    elif config["finetune"]:
        config["finetune"] = True
        notes += " That run kept no copy of its parent, so training starts from this model."
    paths = [name for name, value in config.items() if isinstance(value, str) and value.startswith(("/", "~"))]
    config |= {name: stock.get(name) for name in (*paths, *_OF_ONE_RUN) if name in config}
    config = {name: value for name, value in config.items() if name not in ("_meta_", "finalize")}
    for name, value in config.items():
        if re.search(r"""(?<!\+ )["']~?/\w""", json.dumps(value)):
            print(
                f"pack_bundle: {name} in train.json names files that are not packed",
                file=sys.stderr,
            )
    _write_json(root / "configs" / "train.json", config)

    shutil.copy(CONFIGS / "train.yaml", root / "configs" / PACKED_DEFAULTS)
    _copy(methods_in(config), root / "configs" / METHODS.name)
    if "classifier_for" in json.dumps(config):
        _copy([METHODS / "classifier.yaml"], root / "configs" / METHODS.name)
    if "load_classifier" in json.dumps(config):
        shutil.copytree(CLASSIFIER, root / "models" / CLASSIFIER.name)
    return {"training": f"configs/train.json{' --dataset_dir SCANS' if needs_scans else ''}", "notes": notes}


def _add_code(root: Path, code: Path, required: dict[str, str], declaration: str) -> None:
    """Put a network's own source where MONAI imports from, and list the installed packages that it needs."""
    targets = {name.partition(".")[0] for name in re.findall(r'"_target_": "([\w.]+)"', declaration)}
    own = {path.stem for path in code.glob("*")}
    if taken := own & {path.stem for path in root.iterdir()}:
        raise InputError(code, f"has a module named {taken.pop()}, as a part of the bundle is", "Rename it and retrain")
    if absent := targets - own - _providers().keys() - {"petdenoise"}:
        raise InputError(code, f"lacks the source of {absent.pop()}", "Copy it there, or install its package")
    modules = (targets | _imported_in(code)) - own - {"petdenoise", "monai", "torch", "numpy"}
    required |= {package: version(package) for package in sorted(_packages_of(modules))}
    if own:
        for place in (root, root / "models" / CODE):
            shutil.copytree(code, place, ignore=_LITTER, dirs_exist_ok=True)


def _add_package(root: Path, commands: Iterable[str], required: dict[str, str]) -> None:
    """Add what the bundle's configs, its own code and these commands use of petdenoise, and require no more."""
    texts = (_read(path) for suffix in ("json", "yaml", "py") for path in root.rglob(f"*.{suffix}"))
    names = {"petdenoise.__main__", *(f"petdenoise.cli.{command}" for command in commands)}
    for module, parts in re.findall(r"(petdenoise[\w.]*)(?: import (\([^)]*\)|[\w, ]+))?", "\n".join(texts)):
        names |= {module, *(f"{module}.{part}" for part in re.findall(r"\w+", parts))}
    sources = package_sources(names)
    copy_sources(sources, root)
    # A package's other files, such as templates and scripts, lie in folders without Python.
    for package in (source.parent for source in sources.values() if source.stem == "__init__"):
        for folder in package.iterdir():
            if folder.is_dir() and not folder.name.startswith(("_", ".")) and not any(folder.glob("*.py")):
                shutil.copytree(folder, root / folder.relative_to(PACKAGE.parent), ignore=_LITTER)
    for package in _packages_of(_imported_in(PACKAGE)) - _packages_of(_imported_in(root)):
        required.pop(package, None)


def _imported_in(folder: Path) -> set[str]:
    return {name.partition(".")[0] for path in folder.rglob("*.py") for name in imports_of(path, "")}


def _packages_of(modules: Iterable[str]) -> set[str]:
    return {package.lower().replace("_", "-") for module in modules for package in _providers().get(module, [])}


def _write_metadata(root: Path, metadata: dict[str, Any]) -> None:
    """And its packages as a list for pip."""
    _write_json(root / "configs" / "metadata.json", metadata)
    pins = {name: metadata[f"{key}_version"] for name, key in (("monai",) * 2, ("torch", "pytorch"), ("numpy",) * 2)}
    lines = (f"{name}=={pin}\n" for name, pin in (pins | metadata["required_packages_version"]).items())
    (root / "requirements.txt").write_text("".join(lines), encoding="utf-8")


def _write_cards(root: Path, metadata: dict[str, Any], fields: dict[str, str]) -> None:
    """The zoo's docs/README.md, and the same for Hugging Face at the root."""
    card = _CARD.format(
        name=metadata["name"],
        authors=metadata["authors"],
        tags=", ".join(TAGS),
        references="\n".join(f"{number}. {text}" for number, text in enumerate(metadata["references"], start=1)),
        **fields | {"body": re.sub(r"\A# .*", "", fields["body"]).strip()},
    )
    (root / "docs" / "README.md").write_text(card, encoding="utf-8")
    front_matter = f"---\nlicense: apache-2.0\nlibrary_name: monai\ntags: [{', '.join(TAGS)}]\n---\n"
    from_root = re.sub(r"\]\((?!\w+:|#)", "](docs/", card).replace("](docs/../", "](")
    (root / "README.md").write_text(front_matter + from_root, encoding="utf-8")


def _copy(files: Iterable[Path], folder: Path) -> None:
    for file in files:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    own = parser.add_argument_group("for a model that you trained")
    own.add_argument("--model", metavar="DIR", help="the training run")
    own.add_argument("--name", help="the bundle's name")
    own.add_argument("--authors")
    own.add_argument("--card", type=Path, metavar="FILE", help="its data, results and limits, like docs/model.md")
    own.add_argument("--data-license", type=Path, metavar="FILE", help="the source and terms of its training data")
    arguments = parser.parse_args()
    if not arguments.model and (arguments.authors or arguments.card or arguments.data_license):
        parser.error("--authors, --card and --data-license need --model")
    try:
        print(pack(arguments))
    except (InputError, OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"pack_bundle: error: {error}") from None


if __name__ == "__main__":
    main()
