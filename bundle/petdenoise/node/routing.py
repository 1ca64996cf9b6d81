"""What the settings, rules and approvals make of a series. The node and its dry run both ask here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from petdenoise.denoising.model import Model
from petdenoise.denoising.record import Frames, describe_method
from petdenoise.node.entries import TEST_MODEL
from petdenoise.node.settings import Rule, Settings
from petdenoise.qualification.approval import Approval, Conditions, judge
from petdenoise.scans import Mark, ScanFiles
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
        approval: The hash of the approval that covers it, if one does.
        objection: Why none does, if the node has approvals.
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
    approval: str | None = None
    objection: str = ""

    @property
    def is_test(self) -> bool:
        return self.model == TEST_MODEL

    @property
    def unqualified(self) -> str:
        return self.objection and f"{Mark.NOT_QUALIFIED}: {self.objection}"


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


def with_approval(
    choice: Choice, files: ScanFiles, model: Model, approvals: Sequence[Approval], settings: Settings
) -> Choice:
    """The choice for a series that is to be denoised, once any approvals have been asked."""
    if not approvals:
        return choice
    method = describe_method(model, choice.strength, choice.grain)
    approval, objection = judge(approvals, method, Conditions.of(files))
    choice = replace(choice, approval=None if objection else approval.sha256, objection=objection)
    return replace(choice, skip=choice.unqualified) if objection and settings.unqualified == "skip" else choice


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
