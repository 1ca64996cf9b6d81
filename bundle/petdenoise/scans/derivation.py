"""What was done to a scan. Headers can hold only text, and this is the one place that reads it back."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


class Mark(StrEnum):
    """A warning that a result carries wherever it goes. Stored headers hold these words, so they must stay."""

    OUT_OF_RANGE = "OUT OF THE MODEL'S RANGE"
    INCOMPLETE = "MAY BE INCOMPLETE"
    NOT_QUALIFIED = "NOT QUALIFIED"
    CORRECTED = "CORRECTED"


_IN_LABEL = {mark: mark.value for mark in Mark} | {Mark.OUT_OF_RANGE: "OUT OF RANGE"}
_MARK = re.compile(f" ({'|'.join(Mark)}): ")
_SIMULATED = re.compile(r"Simulated ([\d.]+)% dose")


@dataclass(frozen=True)
class Derivation:
    """It is written into the headers of every file made from the scan.

    Attributes:
        label: A few words, which lead the series description.
        details: The method and every setting that changes the result.
        denoised: Whether a model made the values, so that they must not be denoised again by accident.
        weights: The SHA-256 of that model's weights, if known.
        marks: Each with its reason. An image file has no room for the reason.
        simulated_dose: The share of the counts that inserted noise stands for.
        edition: How many results of the same source it replaces. Each has a series number of its own.
    """

    label: str
    details: str
    denoised: bool = False
    weights: str = ""
    marks: tuple[tuple[Mark, str], ...] = ()
    simulated_dose: float | None = None
    edition: int = 0

    @classmethod
    def of_simulation(cls, dose: float, details: str, also: str = "") -> Self:
        """`also` ends the label."""
        return cls(f"Simulated {100 * dose:g}% dose{also}", details, simulated_dose=dose)

    @classmethod
    def from_label(cls, label: str) -> Self:
        """Where the label is all that a header holds."""
        marks = tuple((mark, "") for mark, words in _IN_LABEL.items() if words in label)
        dose = float(found[1]) / 100 if (found := _SIMULATED.match(label)) else None
        return cls(label, label, label.startswith("Denoised"), marks=marks, simulated_dose=dose)

    @classmethod
    def from_text(cls, text: str, weights: str) -> Self:
        """That of a denoised scan, from its `text`."""
        details, *rest = _MARK.split(text)
        marks = tuple((Mark(mark), why.removesuffix(".")) for mark, why in zip(rest[::2], rest[1::2], strict=True))
        return cls(" ".join(["Denoised", *(_IN_LABEL[mark] for mark, _ in marks)]), details, True, weights, marks)

    @property
    def text(self) -> str:
        """The details, and then the marks."""
        return self.details + "".join(f" {mark}: {reason}." for mark, reason in self.marks if reason)

    def marked(self, mark: Mark, reason: str, also: str = "") -> Self:
        """With a further mark, which the label shows too. `also` ends the label."""
        return replace(self, label=f"{self.label} {_IN_LABEL[mark]}{also}", marks=(*self.marks, (mark, reason)))
