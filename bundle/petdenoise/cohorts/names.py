"""What a path says of a scan: its kind of image, its dose, its patient and its part of a split."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from petdenoise.errors import plural
from petdenoise.tables import normalise, words

PET = ("low", "full")
ANATOMY = ("ct", "t1", "t2", "flair")
TRAINING, VALIDATION, TEST = "training", "validation", "test"
SPLITS = {
    **dict.fromkeys(("train", "training"), TRAINING),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing", "held_out", "held out", "held-out", "holdout", "hold-out"), TEST),
}
# The words that name each kind of image, in a path or as a column.
_WORDS = {
    "low": ("low", "lowdose", "low_dose", "input"),
    "full": ("full", "fulldose", "full_dose", "standard", "standard_dose", "target", "reference"),
    "lesions": ("lesions", "lesion", "mask", "masks", "seg"),
    "ct": ("ct",),
    "t1": ("t1", "t1w"),
    "t2": ("t2", "t2w"),
    "flair": ("flair", "t2_flair"),
    "unused": ("truth", "regions"),
}
KINDS = {word: kind for kind, words in _WORDS.items() for word in words}
_SHARES = {"half": 50, "quarter": 25, "tenth": 10}


def whole_word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_])(?:{pattern})(?![^\W_])", re.IGNORECASE)


_KIND = whole_word("|".join(sorted(KINDS, key=len, reverse=True)).replace("_", r"[\s_-]"))
_DOSE = whole_word(
    r"1[\s_/-](?P<one_in>[1-9]\d*)[\s_-]?dose|drf[\s_-]?(?P<factor>[1-9]\d*)|d(?P<short>2|4|10|20|50|100)"
    r"|(?P<percent>\d+(?:\.\d+)?)[\s_-]?(?:%|pct|percent)(?:[\s_-]?dose)?"
    rf"|(?P<share>{'|'.join(_SHARES)})(?:[\s_-]?dose)?|dose(?P<number>\d+)|ld|(?P<full>fd|normal[\s_-]?dose)"
)
_DURATION = whole_word(r"(\d+(?:\.\d+)?)[\s_-]?(s|sec|seconds|min|minutes)")
_VISIT = re.compile(
    r"(?<![^\W\d_])(?:(?:visit|vis|session|ses|timepoint|time_point|tp|cycle|day|week|month|year)_?\d+|visit_?[a-z]"
    r"|baseline|follow_?up(?:_?\d+)?|interim|retest|(?:pre|post)_?(?:treatment|therapy|op))(?![^\W_])"
)
# These may number the patients too, so they mean a visit only after another number.
_LIKELY_VISIT = re.compile(
    r"(?<=\d)_(?:(?:scan|study|exam|pet|v|t|fu)_?\d{1,2}|bl|fu|pre|post|test|(?:19|20)\d\d_?[01]\d_?[0-3]\d)(?![^\W_])"
)
_NUMBERED_RECONSTRUCTION = whole_word(r"((?:rec|acq)-[a-z]+)(100|\d\d?)")
# The Ultra-low Dose PET challenge packs several patients into one folder, and names a series after its matrix.
_CHALLENGE_BATCH = re.compile(r"subject_\d+-\d+|part\d+|uexplorer|siemens ?vision ?quadra", re.IGNORECASE)
_CHALLENGE_SERIES = re.compile(r"[\d.]+ x \d+ WB( NORMAL)?", re.IGNORECASE)
# Further words that say what an image is, and not whose.
_NOT_IDENTIFYING = re.compile(
    r"dose|ref|test|output|denoised|pred|ai|pet|pt|suv|image|dseg|segmentation|labels?|region|organs?"
)


@dataclass(frozen=True)
class Name:
    """A path, taken apart.

    Attributes:
        parts: The folders and the stem, without the words for the kind and the dose.
        dose: Such as `25pct`, or `dose25` for a number whose unit is not known. A name may end in it.
    """

    parts: tuple[str, ...]
    kind: str | None = None
    dose: str = ""
    split: str | None = None

    @classmethod
    def of(cls, path: Sequence[str], numbered_doses: bool = True) -> Self:
        """With `numbered_doses`, BIDS's `rec-acstat25` is a lower dose of `rec-acstat`."""
        path = [_CHALLENGE_SERIES.sub(lambda series: "full" if series[1] else "", part) for part in path]
        kinds = _KIND.findall("/".join(path))
        rest = _tidy(_KIND.sub("", part) for part in path)
        split = next((SPLITS[part.lower()] for part in rest[:-1] if part.lower() in SPLITS), None)
        while len(rest) > 1 and _CHALLENGE_BATCH.fullmatch(rest[0]):
            rest = rest[1:]
        name = cls(rest or ("scan",), KINDS[normalise(kinds[-1])] if kinds else None, split=split)
        return name._with_dose(numbered_doses) if name.kind in (None, *PET) else name

    def _with_dose(self, numbered_doses: bool) -> Self:
        text = "/".join(self.parts)
        if found := list(_DOSE.finditer(text)):
            dose, rest = _dose(found[-1]), _tidy(_DOSE.sub("", text).split("/"))
        elif numbered_doses and (number := _NUMBERED_RECONSTRUCTION.search(text)):
            dose = None if number[2] == "100" else f"dose{int(number[2])}"
            rest = _tidy(_NUMBERED_RECONSTRUCTION.sub(r"\1", text).split("/"))
        else:
            return self
        kind = "full" if dose is None else "low"
        # In `D10/pet.nii` and `full/LD.nii`, the word is the patient's name.
        if self.kind not in (None, kind) or not identifying_words("/".join(rest)):
            return self
        return replace(self, parts=rest, kind=kind, dose=dose or "")

    @property
    def text(self) -> str:
        return "_".join(self.parts)

    @property
    def patient(self) -> str:
        """As `owner`, without words for a visit, as in `p02_visit1` or `baseline/p02`."""
        return self._first_name(lambda name: normalise(_LIKELY_VISIT.sub("", normalise(_VISIT.sub("", name)))))

    @property
    def owner(self) -> str:
        """A BIDS subject, or else the first part of the path that names more than a split or a duration."""
        return self._first_name(str)

    def _first_name(self, shortened: Callable[[str], str]) -> str:
        subject = re.search(r"\bsub-[^\W_]+", "/".join(self.parts))
        names = (shortened(without_duration(part)) for part in self.parts if part.lower() not in SPLITS)
        own = next(filter(None, names), self.parts[-1])
        return normalise(subject[0] if subject else own)


def read_dose(text: str) -> str | None:
    """The dose that a cell gives, as in `25%`, `0.25`, `1/4` or `DRF 4`; None if it gives none."""
    text = unicodedata.normalize("NFKC", text).replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        found = _DOSE.search(text) or _DOSE.fullmatch(f"{text} dose")
        return _dose(found) if found else None
    if 0 < number < 1:
        return _percent(100 * number)
    return f"dose{number:.0f}" if number in range(1, 101) else None


def read_duration(name: str) -> float | None:
    """The seconds that a name such as `p01_60s` or `p01_2min` gives."""
    named = _DURATION.search(name)
    return float(named[1]) * (60 if named[2].lower().startswith("m") else 1) if named else None


def without_duration(name: str) -> str:
    return normalise(_DURATION.sub("", name))


def share_of(dose: str) -> float | None:
    """0.25 for `25pct`; None for a dose of unknown size."""
    return float(dose.removesuffix("pct")) / 100 if dose.endswith("pct") else None


def dose_in_words(dose: str) -> str:
    return dose.replace("pct", "%").replace("dose", "dose ") or "not named"


def describe_doses(doses: Sequence[str], noun: str = "low-dose scan") -> str:
    """Such as `4 low-dose scans (1%: 2, 25%: 2)`."""
    counts = ", ".join(f"{dose_in_words(dose)}: {doses.count(dose)}" for dose in sorted_doses(doses))
    return plural(len(doses), noun) + (f" ({counts})" if any(doses) else "")


def sorted_doses(doses: Iterable[str]) -> list[str]:
    return sorted(set(doses), key=lambda dose: (float(re.sub(r"[a-z]", "", dose) or 0), dose))


def identifying_words(text: str) -> tuple[str, ...]:
    """The words that could say whose scan it is. A BIDS file's name repeats its folders, so they are left out."""
    text = re.sub(r"^.*(?<![^\W_])(?=sub-)|_desc-[^\W_]+", "", text)
    return tuple(word for word in words(text) if not _NOT_IDENTIFYING.fullmatch(word))


def _tidy(parts: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, (part.strip(" \N{NO-BREAK SPACE}._-") for part in parts)))


def _dose(found: re.Match[str]) -> str | None:
    """None for the full dose, and empty for a low dose of unknown size."""
    if factor := found["one_in"] or found["factor"] or found["short"]:
        return _percent(100 / int(factor))
    if found["percent"] or found["share"]:
        return _percent(float(found["percent"] or _SHARES[found["share"].lower()]))
    return None if found["full"] else f"dose{int(found['number'])}" if found["number"] else ""


def _percent(percent: float) -> str | None:
    return None if percent >= 100 else f"{round(percent, 3):g}pct"
