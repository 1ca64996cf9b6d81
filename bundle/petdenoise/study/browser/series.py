"""The blinded series of a study's `readers` folder, as the viewer needs them."""

import re
from functools import lru_cache
from pathlib import Path

from petdenoise.errors import InputError
from petdenoise.reporting.viewer import Images
from petdenoise.study.blinding import read_ct, read_pet
from petdenoise.study.create import READERS_FOLDER, ROUNDS, SIDES_IN_DOUBT
from petdenoise.study.marks import body_in

# Joining voxels would remove noise, which is what readers judge. This holds 440 × 440 pixels from head to toe.
MOST_VOXELS = 250_000_000
_CODE = re.compile(r"[A-Z]+\d-(\d+)")


def series_by_round(study: Path) -> list[list[Path]]:
    """Each round's folders, in reading order. A folder's name is its series' code."""
    rounds = []
    for number in ROUNDS:
        folders = filter(Path.is_dir, (study / READERS_FOLDER / f"round-{number}").glob("*"))
        places = {folder: int(code[1]) for folder in folders if (code := _CODE.fullmatch(folder.name))}
        rounds.append(sorted(places, key=places.__getitem__))
    if not all(rounds):
        cause = f"has no folder {READERS_FOLDER} with the series of both rounds"
        raise InputError(study, cause, "Give the folder that `study create` wrote")
    return rounds


@lru_cache(maxsize=3)
def packed_series(folder: Path) -> bytes:
    pet, to_suv = read_pet(folder)
    units, sides_known = "SUV" if to_suv else "", not (folder / SIDES_IN_DOUBT).exists()
    images = Images({"PET": pet.voxels}, pet.affine, units, to_suv or 1.0, read_ct(folder), sides_known)
    return images.packed(MOST_VOXELS)


cached_body = lru_cache(maxsize=8)(body_in)
