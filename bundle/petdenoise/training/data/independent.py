"""Pairs with independent noise (Noise2Noise, Lehtinen et al. 2018): checking them, and making one from a lower dose."""

import numpy as np

from petdenoise.errors import InputError
from petdenoise.measures.pairs import NoisyPair
from petdenoise.scans.inventory import ScanFiles
from petdenoise.scans.scan import Volume
from petdenoise.training.data.duplicates import MIN_CORRELATION

_MOST_LIKENESS = 0.25
"""Frames that overlap by a third pass it. So does the anatomy of a quiet scan."""
_ANATOMY_GROWTH = 1.7
"""Beside noise, anatomy is at least this much stronger in detail of twice the size. Shared noise is not."""
_LEAST_SHARE = 0.12
"""Of the pair's noise, for each side. A whole scan has none beside its half; a frame seven times as long has this."""
_MOST_CHANGED = 0.1
"""Of the body. A filling bladder or a moving diaphragm is less, and is left out."""


def require_independent(pair: NoisyPair, image: ScanFiles, partner: ScanFiles) -> None:
    """Refuse a pair that shares its noise, or that does not show the same uptake."""
    other = "its other frame" if image.path == partner.path else partner.path
    remedy = "Reconstruct each from events of its own, in the same way"
    if np.allclose(pair.image, pair.partner, rtol=1e-4, atol=0):
        raise InputError(image.path, f"is a copy of {other}", remedy)
    if pair.likeness > _MOST_LIKENESS and not _is_anatomy(pair):
        cause = f"shares its noise with {other}: their finest detail has a correlation of {pair.likeness:.2f}"
        raise InputError(image.path, cause, f"{remedy}. Neither may be a filtered copy, or the whole scan")
    if pair.correlation < MIN_CORRELATION:
        raise InputError(image.path, f"does not show the anatomy of {other}", "Check the pairing and the alignment")
    if not all(_LEAST_SHARE < share < 1 - _LEAST_SHARE for share in (pair.image_share, pair.coarser.image_share)):
        cause = f"and {other} are no independent pair: one has next to no noise that the other lacks"
        raise InputError(image.path, cause, f"{remedy}. Neither may be a filtered copy, or the whole scan")
    if pair.changed_share > _MOST_CHANGED:
        cause = f"differs from {other} by more than noise in {pair.changed_share:.0%} of the body"
        raise InputError(image.path, cause, "Check the pairing. Give later frames, or gates that are registered")


def _is_anatomy(pair: NoisyPair) -> bool:
    """Whether that is what the two have in common. A correlation c is a ratio c / (1 − c) of shared to own power."""
    fine, coarse = pair.likeness, pair.coarser.likeness
    return coarse * (1 - fine) > _ANATOMY_GROWTH * fine * (1 - coarse)


def other_events(low: Volume, full: Volume, dose: float) -> Volume:
    """The image of the events that a full dose has beside a part of it. Its noise is independent of that part's.

    The full dose itself holds the share `dose` of the part's noise, and a network would learn to keep that.
    """
    others = np.float32(-dose) * low
    others += full
    others /= np.float32(1 - dose)
    return others
