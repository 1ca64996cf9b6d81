"""The source files that a model needs, so that it can take them along: a user's own, and those of petdenoise."""

import ast
import re
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from torch import nn

from petdenoise.targets import full_name

_INSTALLED = re.compile(r"(site|dist)-packages")
_PACKAGE = Path(__file__).parents[2]


def save_code(network: nn.Module, folder: Path) -> None:
    """Copy the modules that define the network's layers, and those that they import. Installed packages stay out."""
    copy_sources(_with_imports({type(layer).__module__ for layer in network.modules()}, _own_source), folder)


def package_sources(names: Iterable[str]) -> dict[str, Path]:
    """By module, the files of petdenoise that these modules and parts need. Other names are passed over."""
    return _with_imports(names, _package_source)


def copy_sources(sources: dict[str, Path], folder: Path) -> None:
    for name, source in sources.items():
        place = folder.joinpath(*_package_of(name, source).split("."))
        place.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, place / source.name)


def imports_of(source: Path, package: str) -> Iterator[str]:
    """The full name of everything that a file imports."""
    for node in _import_statements(source.read_bytes()):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif package or not node.level:
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


@cache
def _import_statements(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]


def _with_imports(names: Iterable[str], source_of: Callable[[str], Path | None]) -> dict[str, Path]:
    """The files of these modules, of their packages, and of all that they import, as far as `source_of` has them."""
    waiting, seen, sources = set(names), {"", "__main__"}, {}
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        waiting |= {name.rpartition(".")[0], full_name(name)}
        if source := source_of(name):
            sources[name] = source
            waiting.update(imports_of(source, _package_of(name, source)))
    return sources


def _package_of(name: str, source: Path) -> str:
    return name if source.stem == "__init__" else name.rpartition(".")[0]


def _own_source(name: str) -> Path | None:
    path = Path(getattr(sys.modules.get(name), "__file__", None) or "")
    is_installed = _INSTALLED.search(str(path)) or path.is_relative_to(sysconfig.get_path("stdlib"))
    is_required = name.partition(".")[0] in ("petdenoise", "monai", "torch")
    return path if path.suffix == ".py" and path.is_file() and not (is_installed or is_required) else None


def _package_source(name: str) -> Path | None:
    package, *inner = name.split(".")
    path = _PACKAGE.joinpath(*inner)
    files = (path / "__init__.py", path.with_suffix(".py")) if package == "petdenoise" else ()
    return next(filter(Path.is_file, files), None)
