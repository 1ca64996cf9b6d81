"""The config that is being run: checking it, reading it as written, and running a variant of it."""

import difflib
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser

from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS

_SECTIONS = ("train", "validate")
_READ_BY_MONAI = {"_meta_", "finalize", "save_execute_config"}
_WORDS = {"true": True, "false": False, "null": None}
_EXPONENT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")


def running_config() -> ConfigParser:
    """The parser that called this component. MONAI hands a component nothing but its arguments."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code is ConfigParser.get_parsed_content.__code__:
            return frame.f_locals["self"]  # type: ignore[no-any-return]
        frame = frame.f_back
    raise RuntimeError("this component works only inside a bundle's config")


def declaration(component: str) -> dict[str, Any]:
    """A component of the running config as its `_target_` and the values of its arguments."""
    parser = running_config()
    return {key: parser.get_parsed_content(f"{component}::{key}") for key in parser[component]}


def check_settings() -> None:
    """Refuse a setting that nothing reads, and give `2e-4` and `false` the meaning that they seem to have."""
    parser = running_config()
    config: dict[str, Any] = _as_meant(parser.get())
    declared = ConfigParser.load_config_file(CONFIGS / "train.yaml")
    referenced = re.findall(r"@(\w+(?:::\w+)?)", json.dumps(config, default=repr).replace("#", "::"))
    known = {*_ids(declared), *referenced, *(name.partition("::")[0] for name in referenced)}
    for name in _ids(config):
        if name not in known | _READ_BY_MONAI and not _is_import(parser[name]):
            guess = difflib.get_close_matches(name, known, n=1)
            remedy = f"Write {guess[0]}, if you meant that" if guess else "See configs/train.yaml for the names"
            raise InputError(name, "is not a setting of this training config", remedy)
    for name, default in declared.items():
        if isinstance(default, int | float) and isinstance(value := config.get(name), str) and value[:1] not in "$@":
            raise InputError(name, f"cannot be '{value}'", f"Give a value such as {default}")
    parser.set(config)
    parser.parse()


def _ids(config: Mapping[str, Any]) -> Iterator[str]:
    yield from config
    yield from (f"{section}::{name}" for section in _SECTIONS for name in config.get(section, ()))


def _is_import(value: object) -> bool:
    return all(str(line).startswith(("$import ", "$from ")) for line in (value if isinstance(value, list) else [value]))


def _as_meant(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_meant(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_meant(item) for item in value]
    if isinstance(value, str):
        return float(value) if _EXPONENT.fullmatch(value) else _WORDS.get(value.lower(), value)
    return value


def read_config(overlays: Sequence[Path | str] = ()) -> dict[str, Any]:
    """`train.yaml` with overlays: files, or the names of those in `configs/methods`."""
    files = [CONFIGS / "train.yaml"]
    for overlay in overlays:
        path = Path(overlay) if Path(overlay).suffix else CONFIGS / "methods" / f"{overlay}.yaml"
        if not path.is_file():
            methods = ", ".join(sorted(method.stem for method in (CONFIGS / "methods").glob("*.yaml")))
            raise InputError(overlay, "is not a method or a config file", f"Choose from {methods}")
        files.append(path)
    return ConfigParser.load_config_files(files)


def run_config(config: Mapping[str, Any], overrides: Mapping[str, Any], run_id: str = "training") -> ConfigParser:
    """Run a config as `monai.bundle run` does, and return its parser. The caller's random state is kept."""
    parser = ConfigParser(deepcopy(dict(config)))
    for name, value in overrides.items():
        try:
            parser[name] = value
        except (KeyError, IndexError, ValueError) as error:
            raise InputError(name, "is not a setting of this training config", "Check its spelling") from error
    try:
        with torch.random.fork_rng(devices=[]):
            for section in ("initialize", run_id, "finalize"):
                for step in range(len(parser.get(section, []))):
                    parser.get_parsed_content(f"{section}::{step}")
    except RuntimeError as error:
        raise input_error_behind(error) or error from None
    return parser


def input_error_behind(error: BaseException | None) -> InputError | None:
    """MONAI wraps whatever a component raises. This is the user's mistake inside, if that is what it was."""
    while error is not None and not isinstance(error, InputError):
        error = error.__cause__
    return error
