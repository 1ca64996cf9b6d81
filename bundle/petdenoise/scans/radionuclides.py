"""Half-lives, for headers that name the radionuclide only."""

import re

# Seconds, by the first letters of the element and the mass number.
_HALF_LIVES = {
    ("c", 11): 1221.8,
    ("n", 13): 597.9,
    ("o", 15): 122.24,
    ("f", 18): 6586.2,
    ("c", 64): 45721.0,
    ("ga", 68): 4062.6,
    ("ge", 68): 23410080.0,
    ("r", 82): 75.45,
    ("z", 89): 282276.0,
    ("i", 124): 360806.0,
}


def half_life_of(name: str) -> float | None:
    """The half-life in seconds of `^18^Fluorine`, `F18`, `68Ga` and the like."""
    mass, element = re.search(r"\d+", name), re.search(r"[a-z]+", name.lower())
    for (start, number), seconds in _HALF_LIVES.items():
        if mass and element and int(mass[0]) == number and element[0].startswith(start):
            return seconds
    return None
