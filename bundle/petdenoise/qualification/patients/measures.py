"""The measures that limits are set on, each with its interval over patients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from petdenoise.measures.noise import Z_95
from petdenoise.measures.pooling import Contribution, pooled_mean
from petdenoise.measures.statistics import NAN, Estimate
from petdenoise.qualification.patients.limits import Limits
from petdenoise.qualification.patients.scoring import FULL, MeasuredDose, Score
from petdenoise.scans.protocol import Protocol


@dataclass(frozen=True)
class MeasuredScan:
    """One examination at each of its doses.

    Attributes:
        number: From 1. The report calls a scan by nothing else, since file names can hold patients' names.
        patient: A number too.
    """

    number: int
    name: str
    patient: int
    protocol: Protocol
    doses: dict[float, MeasuredDose]

    @property
    def any_dose(self) -> MeasuredDose:
        """For what all doses share."""
        return next(iter(self.doses.values()))


class Tally(NamedTuple):
    """One scan's part of a measure, which is the sum of all amounts over that of all weights.

    Attributes:
        events: How many single events lie behind the amount, if it counts them.
    """

    amount: float
    weight: float
    events: int = 0


@dataclass(frozen=True)
class Measure:
    """A figure of one image against full dose.

    Attributes:
        limit: Its name in `Limits`.
        tally: From the image's score and that of full dose.
        either_way: Whether the limit holds below zero too.
        event_size: What one event adds to the amount; 0 if the measure does not count events.
        organ: `liver`, or `tissue` where other even tissue stands in for it. Empty for a measure of lesions.
    """

    limit: str
    title: str
    tally: Callable[[Score, Score], Tally]
    unit: str = "%"
    either_way: bool = False
    event_size: float = 0.0
    signed: bool = True
    organ: str = ""

    @property
    def name(self) -> str:
        """In the tables."""
        return self.limit.replace("liver", self.organ)

    def applies_to(self, result: MeasuredScan) -> bool:
        return self.organ != "liver" or result.any_dose.has_liver

    def allowed(self, limits: Limits) -> tuple[float, float] | None:
        most = getattr(limits, self.limit)
        return None if most is None else (-most if self.either_way else -math.inf, most)

    def estimate(self, results: Sequence[MeasuredScan], dose: float, image: str) -> Estimate:
        """With a t interval over patients. A patient's scans count together, since they are not independent."""
        results = list(filter(self.applies_to, results))
        scores = [result.doses[dose].scores for result in results]
        tallies = [self.tally(each[image], each[FULL]) for each in scores]
        rows = [
            Contribution(each.patient, each.number, image, *tally[:2])
            for each, tally in zip(results, tallies, strict=True)
        ]
        value, _, high = pooled_mean(rows)
        below = above = high - value
        if self.event_size and not math.isnan(value):
            _, weight, events = map(sum, zip(*tallies, strict=True))
            below, above = _for_events(below, events, self.event_size / weight)
        return Estimate(value, value - below, value + above).within(-100 if self.signed else 0, math.inf)


def _for_events(reach: float, events: float, each: float) -> tuple[float, float]:
    """How far an interval reaches down and up for a count of events, of which one adds `each` to the value.

    A few patients can agree by chance, or all show no event, so it is no narrower than the Poisson error. And more
    events vary more, so the spread that was seen is too small for the upper end.
    """
    padded = events + Z_95**2
    down, up = np.maximum([reach, reach * math.sqrt(1 + reach / each / padded)], each * Z_95 * math.sqrt(padded))
    return float(down), float(up)


def _detection_loss(image: Score, full: Score) -> Tally:
    changed = int(np.not_equal(image.found, full.found).sum())
    return Tally(100 * (sum(full.found) - sum(image.found)), sum(full.found), changed)


def _false_foci(image: Score, _: Score) -> Tally:
    return Tally(len(image.false_foci), 1, len(image.false_foci))


def _bias(kind: str) -> Callable[[Score, Score], Tally]:
    """Over the lesions that full dose shows, whether or not this image does."""

    def tally(image: Score, full: Score) -> Tally:
        rows = zip(image.uptake[kind], full.uptake[kind], full.found, strict=True)
        changes = [100 * (value / expected - 1) for value, expected, found in rows if found]
        return Tally(sum(changes), len(changes))

    return tally


def _change(name: str) -> Callable[[Score, Score], Tally]:
    return lambda image, full: Tally(100 * (getattr(image, name) / (getattr(full, name) or NAN) - 1), 1)


DETECTION = Measure("detection_loss_percent", "Loss of detection", _detection_loss, event_size=100)
MEASURES = (
    DETECTION,
    Measure("false_foci_per_scan", "False foci a scan", _false_foci, unit="", event_size=1, signed=False),
    Measure("suv_peak_bias_percent", "SUVpeak bias", _bias("peak"), either_way=True),
    Measure("suv_mean_bias_percent", "SUVmean bias", _bias("mean"), either_way=True),
    Measure("suv_max_bias_percent", "SUVmax bias", _bias("max"), either_way=True),
    Measure("liver_bias_percent", "Liver bias", _change("liver_mean"), either_way=True, organ="liver"),
    Measure("liver_noise_increase_percent", "Rise of liver noise", _change("liver_noise"), organ="liver"),
    Measure("liver_noise_percent", "Liver noise", lambda it, _: Tally(it.liver_noise, 1), signed=False, organ="liver"),
)
WITHOUT_LIVER = tuple(
    replace(each, organ="tissue", title=each.title.replace("Liver", "Tissue").replace("liver", "tissue"))
    if each.organ
    else each
    for each in MEASURES
)
"""For scans of the head or limbs. With no limit on their noise at all, any dose would do."""
