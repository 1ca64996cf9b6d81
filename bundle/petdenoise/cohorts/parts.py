"""Parts of one examination with independent noise: its halves, late frames or gates."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from petdenoise.cohorts.names import Name, whole_word
from petdenoise.cohorts.pairing import NamedScan, as_group, partners, require_same_patient
from petdenoise.errors import InputError
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.scan import ScanSource, Volume

HALVES = ("half1", "half2")
LAST_TWO = (-2, -1)
_PART = whole_word(
    r"(?P<word>half|split|frame|gate|rep|replicate|reali[sz]ation)[\s_-]?(?P<number>\d+|[ab])"
    r"|(?:(?P<first>first|1st)|second|2nd)[\s_-]?half|(?P<odd>odd)|even"
)
# A table's columns for the two sides of a pair.
COLUMNS = {
    name: half
    for half, number, letter, others in zip(HALVES, "12", "ab", (("first", "odd"), ("second", "even")), strict=True)
    for name in (
        *others,
        f"{others[0]}_half",
        *(
            f"{word}{gap}{mark}"
            for word in ("half", "split", "frame", "gate", "rep", "replicate")
            for gap in ("", "_")
            for mark in (number, letter)
        ),
    )
}

Parts = dict[str, list[NamedScan]]


def part_of(text: str) -> str:
    """The part that a path names, in one spelling such as `half1` or `gate3`; empty if it names none."""
    if not (found := list(_PART.finditer(text))):
        return ""
    if word := found[-1]["word"]:
        number = found[-1]["number"].lower()
        return f"{word.lower()}{int({'a': '1', 'b': '2'}.get(number, number))}"
    return HALVES[0] if found[-1]["first"] or found[-1]["odd"] else HALVES[1]


def without_part(scan: NamedScan) -> NamedScan:
    """The scan under the name that the examination's other parts share."""
    path = tuple(_PART.sub("", each) for each in scan.path)
    return replace(scan, name=Name.of(path, numbered_doses=False))


def by_part(scans: Iterable[NamedScan], frames: Sequence[int] = LAST_TWO) -> Parts:
    """The scans of each part, in the parts' order. Those that are no part are under an empty name.

    Args:
        frames: Those of a dynamic or gated scan that are parts, counted from 1, or from -1 at the end.
    """
    parts: Parts = defaultdict(list)
    for scan in scans:
        if len(scan.files.shape) == 3:
            parts[part_of("/".join(scan.path))].append(without_part(scan))
        else:
            for number in _numbers(scan.files, frames):
                parts[f"frame{number}"].append(replace(scan, files=_frame(scan.files, number)))
    return {part: as_group(parts[part]) for part in sorted(parts, key=_order)}


def pair_parts(parts: Parts, problems: list[InputError]) -> Iterator[tuple[str, NamedScan, NamedScan]]:
    """Each scan's part, itself, and its partner: the examination's next part, or for the last the one before."""
    names = [part for part in parts if part]
    for index, part in enumerate(names):
        others = [*names[index + 1 :], *reversed(names[:index])]
        for scan in parts[part]:
            found = next(filter(None, (partners(scan, parts[other]) for other in others)), [])
            try:
                if len(found) != 1:
                    cause = f"is named as one part of a scan, and matches {len(found) or 'no'} other parts"
                    remedy = "Give both parts, as in p01_half1 and p01_half2. The whole scan shares their noise"
                    raise InputError(scan.files.path, cause, remedy)
                require_same_patient(scan, found[0])
                yield part, scan, found[0]
            except InputError as error:
                problems.append(error)


def _order(part: str) -> tuple[str, int]:
    return re.sub(r"\d", "", part), int(re.sub(r"\D", "", part) or 0)


def _numbers(files: ScanFiles, frames: Sequence[int]) -> list[int]:
    count = files.shape[0]
    given = frames if isinstance(frames, list | tuple) else [frames]
    numbers = {each % (count + 1) if isinstance(each, int) and abs(each) <= count else 0 for each in given}
    if 0 in numbers or len(numbers) < 2:
        remedy = "Give two or more, counted from 1, or from -1 at the end"
        raise InputError(files.path, f"has {count} frames, and frames is {frames}", remedy)
    return sorted(numbers)


def _frame(files: ScanFiles, number: int) -> ScanFiles:
    source = FrameSource(files.source, number)
    return replace(files, shape=files.shape[1:], source=source, stands_for=Path(f"{files.place.stem}.nii.gz"))


@dataclass(frozen=True)
class FrameSource:
    """One frame of a dynamic or gated scan, as a `ScanSource` of no format. `number` counts from 1."""

    whole: ScanSource
    number: int

    @property
    def fingerprint(self) -> str:
        return f"{self.whole.fingerprint} frame {self.number}"

    @property
    def location(self) -> Path | None:
        return self.whole.location

    @property
    def tracer(self) -> str:
        return self.whole.tracer

    @property
    def notes(self) -> tuple[str, ...]:
        return self.whole.notes

    def dicom_text(self, keyword: str) -> str:
        return self.whole.dicom_text(keyword)

    def read_voxels(self) -> Volume:
        return self.whole.read_voxels()[self.number - 1].copy()
