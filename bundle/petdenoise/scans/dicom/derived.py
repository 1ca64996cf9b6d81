"""The headers of a derived series: new pixels, the source's units, and every input to SUV unchanged."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from pydicom import uid

from petdenoise import __version__
from petdenoise.scans.derivation import Derivation
from petdenoise.scans.dicom.attribute_policy import is_philips_counts, kept, with_philips_factors
from petdenoise.scans.dicom.derived_frames import DerivedFrames, derived_type, reference_to
from petdenoise.scans.dicom.file import DicomFile
from petdenoise.scans.dicom.header import Header, code, new_header
from petdenoise.scans.dicom.kinds import is_lossy
from petdenoise.scans.dicom.plane import has_frame_groups, planes_of

MAKER = "petdenoise"
_DENOISER = "petdenoise denoiser"
_SERIES_NUMBER_OFFSET, _EDITION_OFFSET = 1000, 10_000
_MOST_BYTES = 64


def new_uid(*parts: str) -> str:
    """A UID that is the same for the same parts."""
    return uid.generate_uid(entropy_srcs=["\n".join((MAKER, *parts))])


def derived_number(source: Header, edition: int) -> int:
    return (int(source.number("SeriesNumber") or 0) + _SERIES_NUMBER_OFFSET + _EDITION_OFFSET * edition) % 2**31


def read_derivation(header: Header) -> Derivation | None:
    """What the header says of an earlier denoising by petdenoise, or of a dose that it simulated."""
    makers = {each.text("ManufacturerModelName"): each for each in header.items("ContributingEquipmentSequence")}
    text = header.text("DerivationDescription")
    if _DENOISER in makers:
        return Derivation.from_text(text, weights=makers[_DENOISER].text("SoftwareVersions").partition("\\")[2])
    if MAKER in makers:
        labelled = Derivation.from_label(header.text("SeriesDescription").partition(":")[0])
        return replace(labelled, details=text) if labelled.simulated_dose else None
    return None


def is_denoised(header: Header) -> bool:
    derivation = read_derivation(header)
    return derivation is not None and derivation.denoised


@dataclass(frozen=True)
class DerivedSeries:
    """Makes the headers of one derived series from those of its source.

    Attributes:
        first: The header of the source's first slice.
        signed: Whether the new stored values are.
        version: Of petdenoise, as the headers name it.
    """

    first: Header
    derivation: Derivation
    series_uid: str
    signed: bool
    version: str = __version__

    @property
    def dtype(self) -> type[np.integer]:
        return np.int16 if self.signed else np.uint16

    @cached_property
    def pixel_format(self) -> Header:
        return new_header(
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=int(self.signed),
        )

    def header(self, source: DicomFile, slope: float) -> Header:
        """The header of the file that stands for `source`, given the slope of its new stored values."""
        header = source.header
        derived = kept(header) | self._common
        if is_lossy(header):
            derived = derived.updated(LossyImageCompression="01")
        if "PresentationLUTShape" in header:
            derived = derived.updated(PresentationLUTShape="IDENTITY")
        for key in ("ConcatenationUID", "SOPInstanceUIDOfConcatenationSource"):
            if key in header:
                derived = derived.updated(**{key: new_uid(self.series_uid, header.text(key))})
        planes = planes_of(source)
        old = [plane.rescale for plane in planes]
        # The factors of counts apply to rescaled values, which keep their meaning.
        factors_stay = is_philips_counts(planes[0].header)
        if not factors_stay:
            derived = with_philips_factors(derived, old, slope)
        if has_frame_groups(header):
            units = planes[0].header.text("Units")
            return DerivedFrames(header, old, units, slope, self.signed, factors_stay).header(derived)
        return derived.updated(SourceImageSequence=[reference_to(header)], RescaleIntercept="0", RescaleSlope=slope)

    @cached_property
    def _common(self) -> Header:
        first, derivation = self.first, self.derivation
        equipment = new_header(
            Manufacturer=MAKER,
            ManufacturerModelName=_DENOISER if derivation.denoised else MAKER,
            SoftwareVersions="\\".join(filter(None, (self.version, derivation.weights))),
            ContributionDescription=derivation.text[:1024],
            PurposeOfReferenceCodeSequence=code("109102", "DCM", "Processing Equipment"),
        )
        return self.pixel_format.updated(
            ImageType=derived_type(first.codes("ImageType") if "FrameType" in first else []),
            SeriesInstanceUID=self.series_uid,
            SeriesNumber=derived_number(first, derivation.edition),
            SeriesDescription=labelled_description(derivation.label, first),
            DerivationDescription=derivation.text[:1024],
            ContributingEquipmentSequence=[*kept(first).items("ContributingEquipmentSequence"), equipment],
        )


def labelled_description(label: str, source: Header) -> bytes:
    """The label, then the source's description. A long one loses its middle, as its end often tells series apart."""
    start, original = label.encode("ascii", "replace"), source.raw("SeriesDescription")
    if not original:
        return start[:_MOST_BYTES]
    if len(whole := start + b": " + original) <= _MOST_BYTES:
        return whole
    with warnings.catch_warnings(action="ignore"):
        text, encode = source.decode(original)
        # The label of a result, which holds its marks, is the last to be cut.
        marks = text.find(":") + 1 if is_denoised(source) else 0
        for count in range(min(len(text), _MOST_BYTES), 1, -1):
            head = max(count // 2, min(marks, count - 1))
            tail = count - head
            if len(short := start + b": " + encode(f"{text[:head]}...{text[-tail:]}")) <= _MOST_BYTES:
                return short
    return start[:_MOST_BYTES]
