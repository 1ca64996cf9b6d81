"""The transfer syntaxes that the node takes, the most wanted first."""

from functools import cache

from pydicom import uid
from pynetdicom import ALL_TRANSFER_SYNTAXES

from petdenoise.scans.dicom.file import PET_CLASSES
from petdenoise.scans.dicom.jpeg import decoder_for

_LOSSLESS = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian),
    *(uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
)
# These hold images with or without loss, so they come before those that always lose.
_EITHER = (uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless)
_IN_ORDER = list(dict.fromkeys(map(uid.UID, (*_LOSSLESS, *_EITHER, *ALL_TRANSFER_SYNTAXES))))


def syntaxes_for(sop_class: str) -> list[str]:
    """For PET, only what can be decoded here. Other classes are skipped unread, so any will do."""
    return [syntax for syntax in _IN_ORDER if sop_class not in PET_CLASSES or can_decode(syntax)]


@cache
def can_decode(syntax: uid.UID) -> bool:
    try:
        return decoder_for(syntax).is_available
    except NotImplementedError:
        return False
