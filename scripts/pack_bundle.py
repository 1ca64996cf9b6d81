"""Build the Model Zoo's zip, and beside it the same files as a folder, which is also a Hugging Face repository.

python scripts/pack_bundle.py                                                 the shipped models
python scripts/pack_bundle.py --model runs/site --name site_pet --authors ME  a model that you trained
"""

import argparse
import json
import re
import shutil
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

from petdenoise.denoising.model import CODE, FILES, model_folder
from petdenoise.denoising.model_info import Description
from petdenoise.errors import InputError
from petdenoise.evaluation.safety.card import CARD, battery_section, card_text
from petdenoise.resources import NOISE_ESTIMATOR
from petdenoise.staging import require_free, staged
from petdenoise.training.run.settings import RUN_RECORD, read_config, recorded_config
from petdenoise.training.saving.own_code import imports_of
from petdenoise.workflows.network import network_definition

CHECKOUT = Path(__file__).resolve().parents[1]
SHIPPED_NAME = "pet_denoising"
TAGS = ("PET", "denoising", "low-dose", "DICOM", "MONAI")
# Where a run's files lay, its fold and its hardware.
_OF_ONE_RUN = (
    *("bundle_root", "output_dir", "dataset_dir", "cache_dir", "held_out_dir"),
    *("site_cases", "cases", "fold", "device", "initialize"),
)
_LITTER = shutil.ignore_patterns("__pycache__", ".*")

_CARD = """\
# {name}

### Authors

{authors}

### Tags

{tags}

{body}

## Additional usage steps

Install the packages that `configs/metadata.json` lists, and run these in the bundle's folder:

```sh
python -m monai.bundle run inference --config_file configs/inference.json --dataset_dir IN --output_dir OUT
python -m monai.bundle run training --config_file {training}
python -m petdenoise --help
```

{about_training}[distribution.md](distribution.md) covers MONAI Label and `monai.bundle.load`.

## References

{references}

## License

The code is under the [Apache License 2.0](../LICENSE). [data_license.txt](data_license.txt) credits the data.
"""

_NO_RESULTS = """\
## Performance

Its authors have stated no results. The figures in the other pages are those of petdenoise's own models.
[site.md](site.md) describes how to validate it.
"""


def pack(arguments: argparse.Namespace) -> Path:
    metadata = json.loads((CHECKOUT / "configs" / "metadata.json").read_bytes())
    name = arguments.name or SHIPPED_NAME
    if not re.fullmatch(r"\w+", name, re.ASCII):
        raise InputError(name, "cannot name a bundle", "Use letters, digits and underscores")
    if arguments.model and (name == SHIPPED_NAME or not arguments.authors):
        raise InputError(arguments.model, "would pass for the shipped model", "Give --name and --authors")
    folder, archive = arguments.out / name, arguments.out / f"{name}_v{metadata['version']}.zip"
    require_free(folder)
    with staged(archive) as draft:
        root = draft.with_name(name)
        for part in ("bundle/petdenoise", "configs", "docs"):
            shutil.copytree(CHECKOUT / part, root / Path(part).name, ignore=_LITTER)
        for part in ("LICENSE", "CITATION.cff"):
            shutil.copy(CHECKOUT / part, root)
        training = {"training": "configs/train.yaml", "about_training": ""}
        if arguments.model:
            _add_own_model(root, metadata, arguments)
            training = _add_training(root, model_folder(arguments.model))
        else:
            shutil.copytree(CHECKOUT / "models", root / "models", ignore=_LITTER)
        _write_cards(root, metadata, training)
        shutil.make_archive(str(draft.with_suffix("")), "zip", draft.parent, name)
    return archive


def _add_own_model(root: Path, metadata: dict[str, Any], arguments: argparse.Namespace) -> None:
    """Make a user's model the bundle's default, and replace everything that speaks of the shipped one."""
    source = model_folder(arguments.model)
    model = Description.load(source / "model.json")
    if len(model.channels) > 1:
        raise InputError(arguments.model, "needs other images beside the PET", "Pack a model for PET alone")
    (root / "models").mkdir()
    for name in FILES:
        shutil.copy(source / name, root / "models")
    shutil.copytree(NOISE_ESTIMATOR, root / "models" / NOISE_ESTIMATOR.name)
    _add_code(root, source / CODE, metadata["required_packages_version"], json.dumps(model.network))

    metadata.pop("eval_metrics", None)
    metadata |= {"name": arguments.name, "authors": arguments.authors, "data_source": "See docs/data_license.txt"}
    metadata["copyright"] += f" and {arguments.authors}"
    for tensors in metadata["network_data_format"].values():
        for tensor in tensors.values():
            tensor["spatial_shape"] = [f"{max(size, 16)}*n" for size in model.tiling.multiple]
    inference = json.loads((root / "configs" / "inference.json").read_bytes())
    inference["network_def"] = network_definition(model)
    for name, config in (("metadata.json", metadata), ("inference.json", inference)):
        (root / "configs" / name).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")

    card = _read(source / CARD) if (source / CARD).is_file() else card_text(model)
    card = f"{_read(arguments.card)}\n{battery_section(card)}" if arguments.card else f"{card}\n{_NO_RESULTS}"
    (root / "docs" / "model.md").write_text(card, encoding="utf-8")
    terms = _read(arguments.data_license) if arguments.data_license else "Its authors have not described its data.\n"
    credits = root / "docs" / "data_license.txt"
    inherited = f"If it was fine-tuned from one of petdenoise's models, this also applies.\n\n{_read(credits)}"
    credits.write_text(f"The model {arguments.name}\n\n{terms}\n{inherited}", encoding="utf-8")


def _add_training(root: Path, source: Path) -> dict[str, str]:
    """Write configs/train.json, which trains this model. `train.yaml` stays, as the methods' overlays build on it.

    Returns:
        What the card says of it.
    """
    stock, record = read_config(), source.resolve().parent / RUN_RECORD
    if record.is_file():
        config, about = recorded_config(record), "`train.json` has the settings of the run that made this model. "
    else:
        model = Description.load(source / "model.json")
        config = stock | {
            "name": model.name,
            "network_def": model.network,
            "residual": (model.adapter or {}).get("residual"),
        }
        about = "`train.json` trains this model's network with the default settings, as its own are not known. "
    data = " --dataset_dir SCANS" if config.get("dataset_dir") else ""
    if config["finetune"]:
        config["finetune"] = True
        about += "The model was fine-tuned, so training starts from the weights in this bundle. "
    paths = [name for name, value in config.items() if isinstance(value, str) and value.startswith(("/", "~"))]
    config |= {name: stock.get(name) for name in (*paths, *_OF_ONE_RUN)}
    config = {name: value for name, value in config.items() if name not in ("_meta_", "finalize")}
    (root / "configs" / "train.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    return {"training": f"configs/train.json{data}", "about_training": f"{about.strip()}\n\n"}


def _add_code(root: Path, code: Path, required: dict[str, str], declaration: str) -> None:
    """Put a network's own source where MONAI imports from, and list the installed packages that it needs."""
    targets = {name.partition(".")[0] for name in re.findall(r'"_target_": "([\w.]+)"', declaration)}
    own = {path.stem for path in code.glob("*")}
    if taken := own & {path.stem for path in root.iterdir()}:
        raise InputError(code, f"has a module named {taken.pop()}, as a part of the bundle is", "Rename it and retrain")
    providers = packages_distributions()
    if absent := targets - own - providers.keys() - {"petdenoise"}:
        raise InputError(code, f"lacks the source of {absent.pop()}", "Copy it there, or install its package")
    imported = {name.partition(".")[0] for path in code.rglob("*.py") for name in imports_of(path, "")}
    for module in sorted((targets | imported) - own - {"petdenoise", "monai", "torch", "numpy"}):
        required |= {package.lower(): version(package) for package in providers.get(module, [])}
    if own:
        for place in (root, root / "models" / CODE):
            shutil.copytree(code, place, ignore=_LITTER, dirs_exist_ok=True)


def _write_cards(root: Path, metadata: dict[str, Any], training: dict[str, str]) -> None:
    """The zoo's docs/README.md, made from docs/model.md, and the same for Hugging Face at the root."""
    card = _CARD.format(
        name=metadata["name"],
        authors=metadata["authors"],
        tags=", ".join(TAGS),
        body=re.sub(r"\A# .*", "", _read(root / "docs" / "model.md")).strip(),
        references="\n".join(f"{number}. {text}" for number, text in enumerate(metadata["references"], start=1)),
        **training,
    )
    (root / "docs" / "README.md").write_text(card, encoding="utf-8")
    front_matter = f"---\nlicense: apache-2.0\nlibrary_name: monai\ntags: [{', '.join(TAGS)}]\n---\n"
    from_root = re.sub(r"\]\((?!\w+:|#)", "](docs/", card).replace("](docs/../", "](")
    (root / "README.md").write_text(front_matter + from_root, encoding="utf-8")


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
