"""Wording that messages and reports share."""


def plural(count: int, noun: str, nouns: str = "") -> str:
    """Such as `1 scan` or `3 foci`."""
    return f"{count} {noun if count == 1 else nouns or noun + 's'}"
