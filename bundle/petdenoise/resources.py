"""Where the bundle's configs and models are."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

# Inside the package in a wheel, beside it in the zoo's zip, two folders up in a checkout.
BUNDLE_ROOT = next(
    folder for folder in (_PACKAGE, *_PACKAGE.parents) if (folder / "configs" / "metadata.json").is_file()
)
CONFIGS = BUNDLE_ROOT / "configs"
MODELS = BUNDLE_ROOT / "models"
CLASSIFIER = MODELS / "classifier"
NOISE_ESTIMATOR = MODELS / "noise"


METHODS = CONFIGS / "methods"


def method_names() -> list[str]:
    """Each as its path without the suffix. Those in a folder go on top of the method that it is named after."""
    return sorted(path.relative_to(METHODS).with_suffix("").as_posix() for path in METHODS.rglob("*.yaml"))
