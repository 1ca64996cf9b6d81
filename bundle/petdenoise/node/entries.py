"""What the spool knows of an image and of a series."""

import hashlib
from dataclasses import dataclass
from typing import Literal

State = Literal["waiting", "denoising", "sending", "done", "skipped", "failed"]
# What the status calls them. A series that was delivered with a mark is `marked`, not `done`.
SHOWN_STATES = ("waiting", "denoising", "sending", "done", "marked", "skipped", "failed")
# How an image differs from one that is held under its UID. With nothing usable held, it is new.
Change = Literal["new", "none", "headers", "pixels"]
TEST_MODEL = "identity"
# Of a header's text, no more is kept. The standard allows 64 characters.
LONGEST_TEXT = 128


def short_hash(*parts: str | bytes) -> str:
    """Stands for what must be known again, but not kept or shown."""
    joined = b"\n".join(part.encode() if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()[:24]


def file_name(instance: str) -> str:
    """For an image's UID. No header text reaches a path."""
    return hashlib.sha256(instance.encode()).hexdigest()[:32] + ".dcm"


@dataclass(frozen=True)
class Image:
    """An image that has just come.

    Attributes:
        study, series, instance: Its UIDs.
        declared: The number of images that it announces for its series.
        digest: A hash of its bytes.
        description, accession: Its series' description and accession number. They reach the status, and no log.
        sender: As `AET@ADDRESS`.
    """

    study: str
    series: str
    instance: str
    declared: int | None
    digest: str
    description: str
    accession: str
    sender: str

    @property
    def name(self) -> str:
        return file_name(self.instance)


@dataclass(frozen=True)
class Series:
    """One row of the queue, as it was when read.

    Attributes:
        declared: The number of images that the headers announce, if they do.
        images: How many have come, not counting those that a correction has outdated.
        revision: Goes up whenever the series must be looked at afresh, which voids work in progress.
        released: Whether the associations that brought the images ended in good order. For a series that has its
            count, the last one is enough.
        starts: How often denoising began without ending.
        changed: When an image last came or the state last changed.
        due: The earliest time for the next attempt.
        result: The UID of the denoised series.
        delivered: The UID of the last denoised series that every destination took whole.
        transfer: Goes up each time that a sender begins the series again.
        corrected_in: The last transfer that changed an image. Images of earlier ones are outdated.
        accepted: Whether the operator has said that the series is whole as it is.
        rule: The number of the rule that it was treated by, if any.
        marks: One on each line: what its result is marked with, and which evidence a destination did not get.
        foci: How many its evidence lists, if there is any.
        forwards: Whether its originals are forwarded. Once some have been, all later ones are.
        incomplete: Whether it last failed as images may be missing, so that accepting it would help.
        is_owed: Whether any destination is still waiting for something of it.
    """

    name: str
    study: str
    uid: str
    declared: int | None
    state: State
    reason: str
    revision: int
    images: int
    released: bool
    starts: int
    changed: float
    due: float
    result: str
    delivered: str
    transfer: int
    corrected_in: int
    accepted: bool
    description: str
    accession: str
    sender: str
    rule: int | None
    model: str
    marks: str
    foci: int | None
    forwards: bool
    incomplete: bool
    is_owed: bool

    @property
    def shown_state(self) -> str:
        if self.is_owed and self.state in ("done", "skipped"):
            return "sending"
        return "marked" if self.state == "done" and self.marks else self.state

    @property
    def counted(self) -> bool:
        """Whether exactly the declared number of images has come."""
        return self.images == self.declared


@dataclass(frozen=True)
class ScannerReading:
    """What is remembered of a denoised series for the trends.

    Attributes:
        source: A hash of its UIDs, so that a repeat or a correction takes the earlier reading's place.
        protocol: A hash of its tracer and description.
        seconds: How long it took to denoise.
        activity_kept: Its total activity after denoising, over that before.
    """

    source: str
    time: float
    scanner: str
    protocol: str
    seconds: float
    noise: float
    tissue_suv: float | None
    activity_kept: float
