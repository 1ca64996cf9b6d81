"""The config that is being run: checking it, reading it as written, and running a variant of it."""

import difflib
import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from pydoc import ErrorDuringImport, locate
from types import TracebackType
from typing import Any

import monai
import torch
from monai.bundle import ConfigComponent, ConfigParser
from yaml import YAMLError

from petdenoise.errors import InputError, cause_behind
from petdenoise.migration import migrated
from petdenoise.resources import CONFIGS, METHODS, method_names

RUN_RECORD = "run.json"
PACKED_DEFAULTS = "train_defaults.yaml"
"""What `train.yaml` is called in a user's bundle, where it must not pass for the config of that bundle's model."""
DEFAULTS = PACKED_DEFAULTS if (CONFIGS / PACKED_DEFAULTS).is_file() else "train.yaml"

_SECTIONS = ("train", "validate")
_READ_BY_MONAI = {"_meta_", "finalize", "save_execute_config"}
_COUNTS = {"max_epochs", "steps_per_epoch", "batch_size", "val_interval", "realisations", "simulated_count"}
_WORDS = {"true": True, "false": False, "null": None}
_EXPONENT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")


def running_config() -> ConfigParser:
    """The parser that called this component.

    MONAI hands a component nothing but its arguments, and has no public way to its config. This is the only
    place that relies on how MONAI calls a component, and pyproject.toml bounds MONAI's version for it.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "get_parsed_content" and isinstance(
            parser := frame.f_locals.get("self"), ConfigParser
        ):
            return parser
        frame = frame.f_back
    raise InputError(
        f"MONAI {monai.__version__}",
        "did not call this component from a config",
        "Run it in a bundle's config, with the version that configs/metadata.json names",
    )


def declaration(component: str) -> Any:
    """A part of the running config as JSON that stands alone: with full names, and values in place of references.

    An expression that gives an object stays an expression, which builds what it referred to.
    """
    parser, component = running_config(), component.replace("#", "::")
    written = parser[component]
    if isinstance(written, list):
        return [declaration(f"{component}::{index}") for index in range(len(written))]
    if isinstance(written, dict):
        declared = {key: declaration(f"{component}::{key}") for key in written if key not in ("_requires_", "_desc_")}
        if "_target_" in written:
            declared["_target_"] = ConfigComponent(declared).resolve_module_name()
        return declared
    if isinstance(written, str) and written.startswith("@"):
        return declaration(ConfigParser.resolve_relative_ids(component, written)[1:])
    try:
        return json.loads(json.dumps(parser.get_parsed_content(component)))
    except TypeError:
        return re.sub(r"@(\w+(?:(?:::|#)\w+)*)", lambda found: _as_expression(found[1]), str(written))


def _as_expression(component: str) -> str:
    return f"monai.bundle.ConfigParser(dict(part={declaration(component)!r})).get_parsed_content('part')"


def check_settings(config: str = DEFAULTS) -> None:
    """Refuse a setting that nothing reads, and give `2e-4` and `false` the meaning that they seem to have.

    Args:
        config: The file in `configs` that the running config is based on.
    """
    _shorten_input_errors()
    parser = running_config()
    settings: dict[str, Any] = _as_meant(parser.get())
    declared = _declared(CONFIGS / config, settings)
    referenced = re.findall(r"@(\w+(?:::\w+)?)", json.dumps(settings, default=repr).replace("#", "::"))
    known = {*_ids(declared), *referenced, *(name.partition("::")[0] for name in referenced), *_READ_BY_MONAI}
    for name in _ids(settings):
        if name not in known and not _is_import(parser[name]):
            raise _unknown(name, name, known)
    _check_arguments(settings, "")
    for name, default in declared.items():
        if type(default) in (int, float) and not _is_amount(value := settings.get(name, default), name in _COUNTS):
            raise InputError(name, f"cannot be {value!r}", f"Give a value such as {default}")
    parser.set(settings)
    parser.parse()


def require_cohort() -> None:
    """Refuse further channels for the random simulated scans, which are PET alone."""
    parser, defaults = running_config(), ConfigParser.load_config_file(CONFIGS / DEFAULTS)
    sources = ("dataset_dir", "phantoms", "cases", "cohort", "training_scans", "simulated_training")
    is_simulated = all(parser[name] == defaults[name] for name in sources)
    if is_simulated and len(parser.get_parsed_content("channels")) > 1:
        remedy = "Give a folder of scans that have them, or set phantoms"
        raise InputError("channels", "name further images, which the random simulated scans lack", remedy)


def _is_amount(value: object, is_count: bool) -> bool:
    if isinstance(value, str):
        return value.startswith(("$", "@"))
    return isinstance(value, int) and value > 0 if is_count else isinstance(value, int | float) and value >= 0


def _declared(base: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults in `base`, and the further settings of each shipped method that `config` is made from."""
    declared = ConfigParser.load_config_file(base)
    for method in methods_in(config).values():
        declared = method | declared
    return declared


def methods_in(config: Mapping[str, Any]) -> dict[Path, dict[str, Any]]:
    """By file, the settings of each shipped method whose names `config` has all of."""
    files = {path: ConfigParser.load_config_file(path) for path in METHODS.glob("*.yaml")}
    methods = {path: {name: file[name] for name in file if name.isidentifier()} for path, file in files.items()}
    return {path: method for path, method in methods.items() if method.keys() <= config.keys()}


def _check_arguments(config: Any, path: str) -> None:
    """Refuse an argument that a component does not take, before anything has been read or written."""
    if ConfigComponent.is_instantiable(config) and callable(target := _target_of(config, path)):
        parameters = inspect.signature(target).parameters
        if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in config.keys() - parameters.keys() - ConfigComponent.non_arg_keys:
                raise _unknown(f"{path}{name}", name, parameters)
    if isinstance(config, dict | list):
        for key, item in config.items() if isinstance(config, dict) else enumerate(config):
            _check_arguments(item, f"{path}{key}#")


def _target_of(config: dict[str, Any], path: str) -> object:
    """What a component names. Only the network must exist by now: another part may never be used."""
    name = config["_target_"]
    if not (isinstance(name, str) and path.startswith("network_def#")) or name.startswith(("$", "@")):
        return locate(str(name))
    try:
        target = locate(ConfigComponent(config).resolve_module_name())
    except ErrorDuringImport as error:
        raise InputError(f"{path}_target_", f"{name} cannot be imported ({error.value})", "Correct its file") from error
    if target is None:
        raise InputError(f"{path}_target_", f"{name} is not found", "Correct it, or add its folder to PYTHONPATH")
    return target


def _unknown(setting: str, name: str, known: Iterable[str]) -> InputError:
    guess = difflib.get_close_matches(name, known, n=1)
    remedy = f"Write {guess[0]}, if you meant that" if guess else "See the config files for the names"
    return InputError(setting, "is not a setting of this config", remedy)


def _shorten_input_errors() -> None:
    """End `monai.bundle run` with the message of a user's mistake, in place of MONAI's tracebacks around it."""

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if mistake := cause_behind(error, InputError):
            print(f"petdenoise: error: {mistake}", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, traceback)

    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = hook


def one_of(name: str, given: object, *choices: str) -> str:
    """The value of a setting that has only these. False and null count as `none`."""
    value = str(given or "none").lower()
    if value not in choices:
        raise InputError(name, f"cannot be '{value}'", f"Choose from {', '.join(choices)}")
    return value


def _ids(config: Mapping[str, Any]) -> Iterator[str]:
    yield from config
    yield from (f"{section}::{name}" for section in _SECTIONS for name in config.get(section, ()))


def _is_import(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return str(first).startswith(("$import ", "$from "))


def _as_meant(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_meant(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_meant(item) for item in value]
    if isinstance(value, str):
        return float(value) if _EXPONENT.fullmatch(value) else _WORDS.get(value.lower(), value)
    return value


def read_config(overlays: Sequence[Path | str] = ()) -> dict[str, Any]:
    """`train.yaml` with overlays: files, or names in `configs/methods`. `ouyang/chen_pet` brings `ouyang` along.

    A run's `run.json` stands for all the settings that it recorded.
    """
    if len(overlays) == 1 and Path(overlays[0]).name == RUN_RECORD:
        return recorded_config(Path(overlays[0]))
    files = [CONFIGS / DEFAULTS]
    for overlay in map(Path, overlays):
        names = (*overlay.parents[:-1], overlay)
        files += [overlay] if overlay.suffix else [METHODS / f"{name}.yaml" for name in names]
        if not files[-1].is_file():
            raise InputError(overlay, "is not a method or a config file", f"Choose from {', '.join(method_names())}")
    try:
        return ConfigParser.load_config_files(list(dict.fromkeys(files)))
    except (YAMLError, ValueError, KeyError, AttributeError) as error:
        raise InputError(", ".join(map(str, overlays)), f"is not a valid overlay ({error})", "Correct it") from error


def recorded_config(record: Path) -> dict[str, Any]:
    try:
        return dict(migrated(json.loads(record.read_bytes())["config"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(record, "is not the record of a run", "Give one that training wrote") from error


def run_config(config: Mapping[str, Any], overrides: Mapping[str, Any], run_id: str = "training") -> ConfigParser:
    """Run a config as `monai.bundle run` does, and return its parser. The caller's random state is kept."""
    parser = ConfigParser(deepcopy(dict(config)))
    for name, value in overrides.items():
        try:
            parser[name] = value
        except (KeyError, IndexError, ValueError) as error:
            raise _unknown(name, name.partition("#")[0], config) from error
    try:
        with torch.random.fork_rng(devices=[]):
            for section in ("initialize", run_id, "finalize"):
                for step in range(len(parser.get(section, []))):
                    parser.get_parsed_content(f"{section}::{step}")
    except RuntimeError as error:
        raise cause_behind(error, InputError) or error from None
    return parser
