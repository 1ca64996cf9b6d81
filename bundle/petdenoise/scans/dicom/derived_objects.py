"""Objects that highdicom makes about a series, such as a segmentation, and their place in the series' study.

highdicom refuses headers that scanners really write, and decodes their text. So it is given clean stand-ins for the
images. The patient and the study are put in afterwards, as the bytes that came.
"""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pydicom.datadict import keyword_dict
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.valuerep import format_number_as_ds

from petdenoise.scans.dicom.derived import MAKER, new_uid
from petdenoise.scans.dicom.header import Header, new_header, parse_header
from petdenoise.scans.dicom.series import DicomSource
from petdenoise.scans.dicom.writer import write_file
from petdenoise.scans.scan import spacing_of

_PATIENT_GROUP = 0x0010
_STUDY = {
    keyword_dict[keyword]
    for keywords in (
        "SpecificCharacterSet StudyDate StudyTime StudyID StudyDescription ReferringPhysicianName",
        "AccessionNumber IssuerOfAccessionNumberSequence PatientIdentityRemoved DeidentificationMethod",
        "DeidentificationMethodCodeSequence TimezoneOffsetFromUTC",
    )
    for keyword in keywords.split()
}
_EMPTY = "PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID ReferringPhysicianName"
# highdicom stamps these with the time, so they would differ in a repeat.
_STAMPS = (
    *("InstanceCreationDate", "InstanceCreationTime", "DateOfSecondaryCapture", "TimeOfSecondaryCapture"),
    "ContributingEquipmentSequence",
)
_UNKNOWN_DATE, _UNKNOWN_TIME = "19000101", "000000"
# An object's series number is that of its images plus a multiple of this.
_NUMBER_STEP = 1000


class DerivedObjects:
    """Makes objects about one series. Of a dynamic series they refer to the last frame."""

    def __init__(self, series: DicomSource) -> None:
        self._series, self._planes, self._header = series, series.frames[-1], series.header
        self.series_uid = self._header.text("SeriesInstanceUID")
        self.study_uid = self._header.text("StudyInstanceUID") or self.uid("study")

    def uid(self, *parts: object) -> str:
        """A UID that follows from the series'."""
        return new_uid(self.series_uid, *map(str, parts))

    def naming(self, kind: str, place: int, description: str, instance: int = 1) -> dict[str, Any]:
        """The arguments that each of highdicom's objects takes. `place` orders the new series after their own."""
        return {
            "series_instance_uid": self.uid(kind),
            "series_number": max((int(self._header.number("SeriesNumber") or 0) + place * _NUMBER_STEP) % 2**31, 1),
            "series_description": description,
            "sop_instance_uid": self.uid(kind, instance),
            "instance_number": instance,
            "manufacturer": MAKER,
        }

    def stand_in(self, index: int) -> Dataset:
        """A slice's geometry as a single PET image, whatever the class of its file."""
        header, image = self._planes[index].header, Dataset()
        for keyword in _EMPTY.split():
            setattr(image, keyword, "")
        image.StudyDate = image.StudyTime = None
        image.SOPClassUID, image.Modality = uid.PositronEmissionTomographyImageStorage, "PT"
        image.StudyInstanceUID, image.SeriesInstanceUID = self.study_uid, self.series_uid
        image.SOPInstanceUID = self.uid("stand-in", index)
        image.FrameOfReferenceUID = header.text("FrameOfReferenceUID") or self.uid("frame of reference")
        image.Rows, image.Columns = self._series.shape[-2:]
        image.ImagePositionPatient = _decimals(header.numbers("ImagePositionPatient"))
        for keyword in ("ImageOrientationPatient", "PixelSpacing"):
            setattr(image, keyword, _decimals(self._header.numbers(keyword)))
        (image.SliceThickness,) = _decimals([round(float(spacing_of(self._series.affine)[0]), 5)])
        image.SpacingBetweenSlices = image.SliceThickness
        return image

    def write(self, made: Dataset, path: Path) -> None:
        """Write an object that was made from stand-ins, as one about the real images."""
        self._refer_to_images(made, {self.uid("stand-in", index): index for index in range(len(self._planes))})
        stream = DicomBytesIO()
        stream.is_implicit_VR, stream.is_little_endian = False, True
        write_dataset(stream, made)
        self.save(parse_header(BytesIO(stream.getvalue()), implicit_vr=False).without(*_STAMPS), path)

    def save(self, header: Header, path: Path) -> None:
        """Write an object with the series' patient, study and dates."""
        inherited = self._header.only({tag for tag in self._header.elements if _is_inherited(tag)})
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            write_file(file, header | self._dates() | inherited, implicit_vr=False)

    def _dates(self) -> Header:
        """Those of the series, so that a repeat has the same bytes."""
        dates = (self._header.text(f"{level}Date") for level in ("Series", "Study"))
        times = (self._header.text(f"{level}Time")[:6] for level in ("Series", "Study"))
        date = next((each for each in dates if each.isdecimal() and len(each) == 8), _UNKNOWN_DATE)
        time = next((each for each in times if each.isdecimal() and len(each) % 2 == 0), _UNKNOWN_TIME)
        dated = new_header(SeriesDate=date, SeriesTime=time) if date != _UNKNOWN_DATE else Header()
        return dated.updated(ContentDate=date, ContentTime=time)

    def _refer_to_images(self, data_set: Dataset, stand_ins: dict[str, int], in_list: bool = False) -> None:
        """Put each image in its stand-in's place. A list of evidence names a file once, and none of its frames."""
        if (index := stand_ins.get(data_set.get("ReferencedSOPInstanceUID", ""))) is not None:
            plane = self._planes[index]
            data_set.ReferencedSOPClassUID = plane.header.text("SOPClassUID")
            data_set.ReferencedSOPInstanceUID = plane.header.text("SOPInstanceUID")
            if plane.file.shape[0] > 1 and not in_list:
                data_set.ReferencedFrameNumber = plane.index + 1
        for element in data_set:
            for item in element.value if element.VR == "SQ" else ():
                self._refer_to_images(item, stand_ins, in_list or element.keyword == "ReferencedSeriesSequence")
            if in_list and element.keyword in ("ReferencedSOPSequence", "ReferencedInstanceSequence"):
                element.value = list({item.ReferencedSOPInstanceUID: item for item in element.value}.values())


def _is_inherited(tag: int) -> bool:
    return tag >> 16 == _PATIENT_GROUP or tag in _STUDY


def _decimals(numbers: Sequence[float]) -> list[str]:
    return list(map(format_number_as_ds, numbers))
