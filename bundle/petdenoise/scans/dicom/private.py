"""The vendors' private attributes that SUV depends on."""

from typing import NamedTuple


class Private(NamedTuple):
    """A private attribute, whose tag depends on the block that its creator reserved."""

    group: int
    creator: str
    offset: int


PHILIPS_SUV_FACTOR = Private(0x7053, "Philips PET Private Group", 0x00)
PHILIPS_ACTIVITY_FACTOR = Private(0x7053, "Philips PET Private Group", 0x09)
GE_SCAN_TIME = Private(0x0009, "GEMS_PETD_01", 0x0D)
SIEMENS_DECAY_TIME = Private(0x0071, "SIEMENS MED PT", 0x22)
SUV_INPUTS = (PHILIPS_SUV_FACTOR, PHILIPS_ACTIVITY_FACTOR, GE_SCAN_TIME, SIEMENS_DECAY_TIME)


def may_give_suv(tag: int) -> bool:
    """Whether a private tag can be an input to SUV or its creator, whichever block that has."""
    is_creator = tag & 0xFF00 == 0
    return any(tag >> 16 == each.group and (is_creator or tag & 0xFF == each.offset) for each in SUV_INPUTS)
