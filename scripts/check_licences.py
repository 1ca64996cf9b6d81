"""Check the licence of each installed package that pyproject.toml requires, directly or not, with its extras.

    python scripts/check_licences.py

A licence that is not listed here fails, as does one that cannot be told. This reads what each package states about
itself, and does not look into the libraries that its wheel carries.
"""

import re
import sys
import tomllib
from collections.abc import Iterable
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
# None of these sets terms for the program that uses the package. The MPL covers only changes to its own files.
ALLOWED = re.compile(
    r"\b(MIT|0?BSD|Apache|ISCL?|PSF|Python Software Foundation|CNRI-Python|Zlib|CC0|BSL-1\.0|MPL|Mozilla Public)\b",
    re.I,
)
COPYLEFT = re.compile(r"GPL|General Public", re.I)
CUDA = re.compile(r"nvidia-|cuda-")
"""NVIDIA's libraries, under its own terms. Only PyTorch's CUDA build requires them, and the user chooses that."""


def installed_tree(requirements: Iterable[str]) -> dict[str, Distribution]:
    """By name, the packages that these requirements bring on this platform."""
    waiting, seen = [(line, "") for line in requirements], set()
    while waiting:
        line, asked_extra = waiting.pop()
        requirement = Requirement(line)
        if requirement.marker and not requirement.marker.evaluate({"extra": asked_extra}):
            continue
        for extra in ("", *requirement.extras):
            if (key := (canonicalize_name(requirement.name), extra)) not in seen:
                seen.add(key)
                waiting += [(each, extra) for each in distribution(requirement.name).requires or ()]
    return {name: distribution(name) for name, _ in sorted(seen)}


def licences_of(package: Distribution) -> list[str]:
    """Each licence that it names, from the first of the three fields that is filled in."""
    if expression := package.metadata.get("License-Expression"):
        return expression.split(" AND ")
    classifiers = [line for line in package.metadata.get_all("Classifier", []) if line.startswith("License ::")]
    return [line.rpartition(" :: ")[2] for line in classifiers] or [package.metadata.get("License", "").split("\n")[0]]


def is_allowed(package: Distribution) -> bool:
    return all(ALLOWED.search(licence) and not COPYLEFT.search(licence) for licence in licences_of(package))


def main() -> int:
    project = tomllib.loads(PROJECT.read_text(encoding="utf-8"))["project"]
    extras = [line for lines in project["optional-dependencies"].values() for line in lines]
    tree = installed_tree([*project["dependencies"], *extras])
    refused = [name for name, package in tree.items() if not CUDA.match(name) and not is_allowed(package)]
    for name in refused:
        print(f"{name}: {', '.join(licences_of(tree[name])) or 'states no licence'}")
    print(f"{len(refused)} of {len(tree)} packages have a licence that is not allowed")
    return int(bool(refused))


if __name__ == "__main__":
    sys.exit(main())
