"""Units of activity, half-lives, and decay during a frame."""

import math
import re

BECQUERELS = {"bq": 1.0, "kbq": 1e3, "mbq": 1e6, "gbq": 1e9, "nci": 37.0, "uci": 3.7e4, "mci": 3.7e7}
F18_HALF_LIFE_S = 6586.2
# No radionuclide that is imaged has a half-life outside these.
_SECONDS = (1, 1e10)

# The name in PET-BIDS and the half-life in seconds, by the first letters of the element and the mass number.
_NUCLIDES = {
    ("c", 11): ("C11", 1221.8),
    ("n", 13): ("N13", 597.9),
    ("o", 15): ("O15", 122.24),
    ("f", 18): ("F18", F18_HALF_LIFE_S),
    ("c", 64): ("Cu64", 45721.0),
    ("ga", 68): ("Ga68", 4062.6),
    ("ge", 68): ("Ge68", 23410080.0),
    ("r", 82): ("Rb82", 75.45),
    ("z", 89): ("Zr89", 282276.0),
    ("y", 90): ("Y90", 230580.0),
    ("i", 124): ("I124", 360806.0),
}


def in_bq_per_ml(unit: str) -> float | None:
    """How much one of a unit such as `kBq/mL` or `nCi/cc` is. None if it is no concentration of activity."""
    activity, _, volume = unit.lower().partition("/")
    return BECQUERELS.get(activity) if volume in ("ml", "cm3", "cc") else None


def half_life_of(name: str, stated: float | None = None) -> float | None:
    """The stated half-life in seconds, or else that of `^18^Fluorine`, `F18`, `68Ga` and the like.

    The name also decides where the stated number is its half-life in minutes, hours or days.
    """
    named = _by_name(name)
    if not stated or not _SECONDS[0] < stated < _SECONDS[1]:
        return named
    in_other_units = named and any(math.isclose(stated * unit, named, rel_tol=0.02) for unit in (60, 3600, 86400))
    return named if in_other_units else stated


def nuclide_with(half_life: float | None) -> str:
    """The short name of the nuclide that has this half-life in seconds; empty if none here does."""
    names = (name for name, seconds in _NUCLIDES.values() if math.isclose(half_life or 0, seconds, rel_tol=0.02))
    return next(names, "")


def _by_name(name: str) -> float | None:
    mass, element = re.search(r"\d+", name), re.search(r"[a-z]+", name.lower())
    for (start, number), (_, seconds) in _NUCLIDES.items():
        if mass and element and int(mass[0]) == number and element[0].startswith(start):
            return seconds
    return None


def mean_rate_delay(duration: float, half_life: float) -> float:
    """Seconds from a frame's start until the count rate has its mean value."""
    rate = math.log(2) / half_life
    # The formula loses its precision where there is next to no decay.
    return math.log(rate * duration / -math.expm1(-rate * duration)) / rate if rate * duration > 1e-6 else duration / 2


def start_after_reference(decay_factor: float, duration: float, half_life: float) -> float:
    """Seconds from the time that a frame was decay-corrected to until its start, from the factor that was applied."""
    return half_life * math.log2(decay_factor) - mean_rate_delay(duration, half_life)
