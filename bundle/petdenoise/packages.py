"""What to tell a user whose install lacks a package. docs/install.md describes the two installs."""

import sys
from importlib.util import find_spec

from petdenoise.errors import InputError

_WITH_PYTORCH = ("einops", "fire", "huggingface_hub", "ignite", "monai", "onnx", "safetensors", "tensorboard", "torch")
TO_INSTALL = dict.fromkeys(_WITH_PYTORCH, ".") | {
    "SimpleITK": "simpleitk",
    "highdicom": "--no-deps highdicom",  # It requires pyjpegls, which we do not use and Python 3.14 cannot get.
}
"""pip's arguments for each module that the light install may leave out."""


def require_package(subject: object, module: str) -> None:
    """Refuse one file or option, so that a batch can go on with the others."""
    if find_spec(module) is None:
        raise missing_package(subject, module)


def missing_package(subject: object, module: str) -> InputError:
    """The error for a job that needs a module which cannot be imported."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return InputError(subject, f"needs Python's module {package}, which this system lacks", "Run it on Linux")
    arguments = TO_INSTALL.get(package, "-r requirements-site.txt")
    remedy = f"Run `pip install -c constraints.txt {arguments}` in petdenoise's checkout"
    return InputError(subject, f"needs the package {package}, which is not installed", remedy)
