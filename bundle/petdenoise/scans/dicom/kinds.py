"""What kind of series a header belongs to."""

import math
import re

from pydicom import uid

from petdenoise.scans.dicom.header import Header

_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless)
_PROJECTION = re.compile("PROJECTION|MIP|MAX_IP|LOCALIZER|SCREEN SAVE")


def is_attenuation_corrected(header: Header) -> bool | None:
    """None if the header does not say."""
    if said := header.codes("AttenuationCorrected"):
        return said == ["YES"]
    corrections = header.codes("CorrectedImage")
    return "ATTN" in corrections if corrections else None


def series_type(header: Header) -> str:
    """STATIC, DYNAMIC, GATED or WHOLE BODY, if the header says."""
    return next(iter(header.codes("SeriesType") or header.codes("ImageType")[2:]), "")


def announced_frames(header: Header) -> int | None:
    """How many time frames or gates the header says that its series has."""
    keys = {"DYNAMIC": ("NumberOfTimeSlices",), "GATED": ("NumberOfRRIntervals", "NumberOfTimeSlots")}
    counts = [count for key in keys.get(series_type(header), ()) if (count := header.number(key))]
    return int(math.prod(counts)) if counts else None


def announced_images(header: Header) -> int | None:
    """How many images the header says that its series has. A cropped series often keeps the old number."""
    return int((header.number("NumberOfSlices") or 0) * (announced_frames(header) or 1)) or None


def is_lossy(header: Header) -> bool:
    return header.text("LossyImageCompression") == "01" or header.text("TransferSyntaxUID") in _LOSSY


def tracer_name(header: Header) -> str:
    injected = header.item("RadiopharmaceuticalInformationSequence")
    return (
        header.readable("Radiopharmaceutical", injected)
        or header.readable("CodeMeaning", injected.item("RadiopharmaceuticalCodeSequence"))
        or header.readable("CodeMeaning", injected.item("RadionuclideCodeSequence"))
    )


def series_description(header: Header) -> str:
    return header.readable("SeriesDescription")


def other_kind(header: Header) -> str:
    """A name for a DICOM file that is not read: `CT`, `screenshot`, `DICOMDIR`."""
    if header.text("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
        return "DICOMDIR"
    if header.text("SOPClassUID").startswith(uid.SecondaryCaptureImageStorage):
        return "screenshot"
    modality = header.text("Modality").upper()
    return modality if modality.isalnum() and modality != "PT" else "non-image DICOM"


def why_not_a_volume(header: Header) -> str | None:
    """A name for an image that is not a slice of a tomographic volume, or None."""
    if (header.number("SamplesPerPixel") or 1) > 1 or header.text("PhotometricInterpretation") == "PALETTE COLOR":
        return "screenshot"
    if any(_PROJECTION.search(header.text(key).upper()) for key in ("SeriesType", "ImageType")):
        return "projection"
    if header.text("Units") == "1CM" or header.text("CountsSource") == "TRANSMISSION":
        return "attenuation map"
    return None
