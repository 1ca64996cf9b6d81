"""What the settings and rules make of a series. The node and its dry run both ask here."""

from collections.abc import Iterable
from dataclasses import dataclass

from petdenoise.denoising.record import Frames
from petdenoise.node.settings import Rule, Settings
from petdenoise.scans.dicom import kinds
from petdenoise.scans.dicom.derived import is_denoised
from petdenoise.scans.dicom.file import DicomFile, is_volume_image
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.tracers import Tracer


@dataclass(frozen=True)
class Choice:
    """How one series is treated.

    Attributes:
        rule: The number of the rule that matched, from 1, if any did.
        skip: Why it is not denoised, if it is not.
    """

    rule: int | None
    skip: str | None
    cropped: bool
    model: str
    strength: float
    grain: float | None
    frames: Frames
    harmonise: float
    evidence: bool

    @property
    def is_test(self) -> bool:
        return self.model == "identity"


def slice_header(files: Iterable[DicomFile | None]) -> Header:
    """The header of a PET slice or, if the series has none, of any of its files."""
    header = Header()
    for file in filter(None, files):
        header = file.header
        if is_volume_image(header, pet_only=True) and not kinds.why_not_a_volume(header):
            break
    return header


def choose(settings: Settings, header: Header) -> Choice:
    unwanted = _why_not_wanted(header)
    texts = Tracer.of(header), kinds.series_description(header)
    rules = enumerate(() if unwanted else settings.rules, start=1)
    number, rule = next(((number, rule) for number, rule in rules if rule.matches(*texts)), (None, Rule()))
    return Choice(
        rule=number,
        skip=unwanted or ("a rule skips it" if rule.skip else None),
        cropped=rule.cropped,
        **{
            name: getattr(settings if getattr(rule, name) is None else rule, name)
            for name in ("model", "strength", "grain", "frames", "harmonise", "evidence")
        },
    )


def _why_not_wanted(header: Header) -> str | None:
    if not is_volume_image(header, pet_only=True):
        return f"not PET ({kinds.other_kind(header)})"
    if kind := kinds.why_not_a_volume(header):
        return f"not a PET volume ({kind})"
    if is_denoised(header):
        return "already denoised by petdenoise"
    if kinds.is_attenuation_corrected(header) is False:
        return "not corrected for attenuation"
    return None
