"""Whether the readers' marks can be compared. Marks in other coordinates match nothing, in every arm alike."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, product
from pathlib import Path

import numpy as np

from petdenoise.evaluation.detection.matching import match_points
from petdenoise.measures.roi import body_mask
from petdenoise.scans import Scan, read_scan
from petdenoise.scans.geometry.orientation import Position, as_axial, axial_geometry
from petdenoise.scans.scan import LPS_TO_RAS
from petdenoise.study.key import Entry
from petdenoise.study.layout import series_folder
from petdenoise.study.readings import MATCH_MM, Pair, Study
from petdenoise.study.sheets import Reading

_REMEDY = "Give millimetres towards the patient's left, back and head, or write RAS in the sheet's column coordinates"
# Fewer marks than this can miss each other, or meet in a mirror, by chance.
_FEWEST_MARKS = 5
_MIRRORS = list(product((1, -1), repeat=3))[1:]


def require_marks_on_uptake(study: Study, folder: Path) -> int:
    """Refuse a mark beside the patient, but none that the browser would keep.

    Returns how many marked series the study's folder no longer holds.
    """
    marked: dict[Entry, list[Reading]] = defaultdict(list)
    for reading in (each for each in study.readings if each.foci):
        marked[reading.entry].append(reading)
    present = [entry for entry in marked if series_folder(folder, entry).is_dir()]
    for entry in present:
        body = body_in(series_folder(folder, entry))
        for reading in marked[entry]:
            for focus, row in zip(reading.foci, reading.rows, strict=True):
                if not is_near(body, focus.position_mm, max(study.match_mm, MATCH_MM)):
                    raise row.error(f"marks a place where {entry.series} has no uptake", _REMEDY)
    return len(marked) - len(present)


def body_in(folder: Path) -> Scan:
    """1 in the patient of a series' folder, in axial order."""
    scan = read_scan(folder)
    mask = body_mask(*as_axial(scan.voxels, scan.affine))
    return Scan(mask.view(np.uint8), axial_geometry(scan.voxels.shape, scan.affine)[1])


def is_near(body: Scan, position_mm: Position, reach_mm: float) -> bool:
    index = np.linalg.solve(LPS_TO_RAS @ body.affine, [*position_mm, 1])[:3]
    ends = np.ceil([index - reach_mm / body.spacing, index + reach_mm / body.spacing]).clip(0, body.voxels.shape)
    return bool(body.voxels[tuple(map(slice, *ends.astype(int)))].any())


def require_shared_coordinates(study: Study) -> None:
    """Compare each reader's round with every other, in the cases that both marked."""
    rounds: dict[tuple[str, int], list[Reading]] = defaultdict(list)
    for reading in (each for each in study.readings if each.foci):
        rounds[reading.reader, reading.entry.round].append(reading)
    for one, other in combinations(rounds, 2):
        pairs = [(a, b) for a, b in product(rounds[one], rounds[other]) if a.entry.case == b.entry.case]
        if fault := _fault(pairs, study.match_mm):
            sheet, partner = (reading.rows[0] for reading in pairs[0])
            cause = f"the marks of {one[0]} in round {one[1]} {fault} those of {other[0]} in round {other[1]}"
            raise sheet.error(f"{cause} ({partner.path})", _REMEDY)


def _fault(pairs: Sequence[Pair], match_mm: float) -> str | None:
    def matches(signs: tuple[int, ...] = (1, 1, 1)) -> int:
        places = ([[focus.position_mm for focus in reading.foci] for reading in pair] for pair in pairs)
        return sum(len(match_points(np.multiply(first, signs), second, match_mm)) for first, second in places)

    def possible(among: Sequence[Pair]) -> int:
        return sum(min(len(first.foci), len(second.foci)) for first, second in among)

    if 2 * (found := matches()) >= possible(pairs):
        return None
    if max(map(matches, _MIRRORS)) >= found + _FEWEST_MARKS:
        return "are a mirror image of"
    # An arm may lose every lesion and invent others, so only readings of one image have to meet.
    of_one_image = [pair for pair in pairs if pair[0].entry.arm == pair[1].entry.arm]
    return "never match" if not found and possible(of_one_image) >= _FEWEST_MARKS else None
