"""Named random ranges that a config can set. docs/ranges.md lists them."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from petdenoise.errors import InputError
from petdenoise.simulation.fields import log_uniform

SHARE = (0.0, 1.0)
SIGNED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Uniform:
    """Call it to draw a value. A config gives `[low, high]` within `limits`, or one number for a fixed value."""

    low: float
    high: float
    limits: tuple[float, float] = field(default=(0.0, math.inf), repr=False)

    def __call__(self, rng: np.random.Generator) -> float:
        return rng.uniform(self.low, self.high)

    def set_to(self, name: str, given: Any) -> "Uniform":
        ends = given if isinstance(given, list | tuple) else (given, given)
        if len(ends) != 2 or not all(map(self._allows, ends)) or ends[0] > ends[1]:
            remedy = "Give a rising range within {:g} to {:g}, such as [{}, {}]"
            raise InputError(name, f"cannot be {given!r}", remedy.format(*self.limits, self.low, self.high))
        return replace(self, low=ends[0], high=ends[1])

    def _allows(self, end: Any) -> bool:
        return _is_within(end, self.limits)


@dataclass(frozen=True)
class LogUniform(Uniform):
    """Even in the logarithm: 1 to 2 is as likely as 10 to 20."""

    limits: tuple[float, float] = field(default=(1e-4, math.inf), repr=False)

    def __call__(self, rng: np.random.Generator) -> float:
        return log_uniform(rng, self.low, self.high)


class Count(Uniform):
    """Whole numbers, with both ends included."""

    def __call__(self, rng: np.random.Generator) -> int:
        return int(rng.integers(int(self.low), int(self.high) + 1))

    def _allows(self, end: Any) -> bool:
        return super()._allows(end) and end == int(end)


@dataclass(frozen=True)
class Chance:
    """Call it to decide whether something happens."""

    probability: float

    def __call__(self, rng: np.random.Generator) -> bool:
        return rng.random() < self.probability

    def set_to(self, name: str, given: Any) -> "Chance":
        if not _is_within(given, SHARE):
            raise InputError(name, f"cannot be {given!r}", "Give a probability from 0 to 1")
        return Chance(given)


@dataclass(eq=False)
class Settable:
    """A dataclass that takes a config's lists, numbers and mappings for its ranges, chances and groups of them.

    Example:
        >>> SimulatedScans(count=8, seed=0, usual_noise=[0.1, 0.3], scanner={"tof": 1, "scatter": 0.4})
    """

    def __post_init__(self) -> None:
        for each in fields(self):
            given, default = getattr(self, each.name), each.default
            if isinstance(default, Uniform | Chance | Settable) and not isinstance(given, type(default)):
                setattr(self, each.name, default.set_to(each.name, given))
            elif isinstance(default, float) and not _is_within(given, (0, math.inf)):
                raise InputError(each.name, f"cannot be {given!r}", f"Give a number such as {default}")

    def set_to(self, name: str, given: Any) -> "Settable":
        known = [each.name for each in fields(self)]
        if not isinstance(given, Mapping):
            raise InputError(name, f"cannot be {given!r}", f"Give its ranges by name, such as {known[0]}")
        for unknown in given.keys() - known:
            guess = difflib.get_close_matches(str(unknown), known, n=1)
            remedy = f"Write {guess[0]}, if you meant that" if guess else "See docs/ranges.md for the names"
            raise InputError(f"{name}#{unknown}", "is not a setting", remedy)
        try:
            return replace(self, **given)
        except InputError as error:
            raise InputError(f"{name}#{error.subject}", error.cause, error.remedy) from None

    def describe(self) -> str:
        """Like `repr`, without the ranges that have their default."""
        shown = (
            f"{each.name}={value!r}"
            for each in fields(self)
            for value in [getattr(self, each.name)]
            if not (isinstance(value, Uniform | Chance | Settable) and repr(value) == repr(each.default))
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_within(value: Any, limits: tuple[float, float]) -> bool:
    return isinstance(value, int | float) and math.isfinite(value) and limits[0] <= value <= limits[1]
