"""Download the public scans that the recipes, the safety battery, the benchmarks and the tests read.

    python scripts/fetch_data.py [SET ...] [--out ../shared/data]

public_data.csv gives each file's commit on GitHub and its SHA-256. A set appears whole or not at all, and the same
command again fetches what is left. docs/install.md names the sets, their authors and their licences.
"""

import argparse
import csv
import gzip
import hashlib
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from urllib.request import urlopen

import nibabel
import numpy as np

from petdenoise.errors import InputError
from petdenoise.staging import staged

SCRIPTS = Path(__file__).resolve().parent
SERVER = "https://raw.githubusercontent.com"
_CONNECTIONS, _TIMEOUT_S = 4, 60
_TRY_AGAIN = "Try again later, or give a mirror as --server"
_MOST_BYTES = 2**24
"""Over four times the largest file. A longer answer is cut off, and fails its checksum."""
_TORSO = np.s_[100:293, 123:289, :211]
"""The body below the head."""
_AMYLOID_VOXEL_MM = (-2.574, 2.574, 2.425)
"""Inferred from the scanner, an ECAT HR+. Left and right are not verified."""


class File(NamedTuple):
    """`source` is owner/repository/commit/path. The first part of `name` is the set."""

    name: str
    sha256: str
    source: str


def compress(folder: Path) -> None:
    for path in list(folder.glob("*.nii")):
        path.with_suffix(".nii.gz").write_bytes(gzip.compress(path.read_bytes(), mtime=0))
        path.unlink()


def crop_torso(folder: Path) -> None:
    """Keep the labels below the head, and the names of those."""
    torso = nibabel.load(folder / "labels.nii.gz").slicer[_TORSO]
    labels = np.asarray(torso.dataobj).astype(np.uint8)
    nibabel.save(nibabel.Nifti1Image(labels, torso.affine), folder / "labels.nii.gz")
    names = json.loads((folder / "names.json").read_bytes())
    (folder / "names.json").write_text(json.dumps({str(n): names[str(n)] for n in np.unique(labels)}, indent=0))


def give_geometry(folder: Path) -> None:
    """The file has none."""
    voxels = nibabel.load(folder / "pet.nii", mmap=False).get_fdata(dtype=np.float32)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*_AMYLOID_VOXEL_MM, 1])), folder / "pet.nii.gz")
    (folder / "pet.nii").unlink()


def extract_factors(folder: Path) -> None:
    """cornerstone's SUV factors stand in its test program."""
    program = folder / "expected_factors.ts"
    factors = re.findall(r"precomputedSUVFactors\.set\(\s*'(.+?)',\s*([\d.]+)", program.read_text(encoding="utf-8"))
    expected = {"note": "The SUVbw factors that cornerstone's own tests expect"} | {n: float(f) for n, f in factors}
    program.with_suffix(".json").write_text(json.dumps(expected, indent=1))
    program.unlink()


CONVERSIONS = {
    "amyloid_brain": give_geometry,
    "brain_fdg_mean": compress,
    "suv_headers": extract_factors,
    "torso_labels": crop_torso,
}


def read_sets(table: Path) -> dict[str, list[File]]:
    sets: dict[str, list[File]] = {}
    for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines()):
        sets.setdefault(row["name"].partition("/")[0], []).append(File(**row))
    return sets


def download(server: str, draft: Path, file: File) -> None:
    url = f"{server.rstrip('/')}/{quote(file.source)}"
    try:
        with urlopen(url, timeout=_TIMEOUT_S) as answer:
            content = answer.read(_MOST_BYTES)
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(url, f"cannot be fetched ({error})", _TRY_AGAIN) from error
    if hashlib.sha256(content).hexdigest() != file.sha256:
        raise InputError(url, "does not have the expected checksum", _TRY_AGAIN)
    path = draft.parent / file.name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def fetch(name: str, files: list[File], server: str, out: Path) -> None:
    with staged(out / name) as draft:
        with ThreadPoolExecutor(_CONNECTIONS) as pool:
            list(pool.map(partial(download, server, draft), files))
        if name in CONVERSIONS:
            CONVERSIONS[name](draft)


def require_unchanged(name: str, files: list[File], out: Path) -> None:
    for file in files:
        path = out / file.name
        if not path.is_file() or hashlib.sha256(path.read_bytes()).hexdigest() != file.sha256:
            raise InputError(path, "is missing or changed", f"Move {out / name} away, and run this again")


def main(argv: list[str] | None = None, table: Path = SCRIPTS / "public_data.csv") -> int:
    sets = read_sets(table)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", metavar="SET", nargs="*", help=f"{', '.join(sets)} (default: all)")
    parser.add_argument("--out", type=Path, default=SCRIPTS.parents[1] / "shared" / "data", help="the folder to fill")
    parser.add_argument("--server", default=SERVER, help="serves /owner/repository/commit/path (default: GitHub)")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.sets) - sets.keys():
        parser.error(f"{unknown.pop()} is not a set. Choose from {', '.join(sets)}")
    failed = False
    for name in arguments.sets or sets:
        try:
            if not (arguments.out / name).exists():
                fetch(name, sets[name], arguments.server, arguments.out)
                print(f"{name}: fetched", flush=True)
            elif name in CONVERSIONS:
                print(f"{name}: is there; it was converted, so it has no checksum")
            else:
                require_unchanged(name, sets[name], arguments.out)
                print(f"{name}: is there, unchanged")
        except (InputError, OSError) as error:
            failed = True
            print(f"fetch_data: error: {error}", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
