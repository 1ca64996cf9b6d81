"""The evidence as DICOM objects in the result's study: a summary in pictures, a segmentation and a TID 1500 report."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import highdicom as hd
import numpy as np
from PIL import ImageColor
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from petdenoise import __version__
from petdenoise.errors import plural
from petdenoise.evidence import wording
from petdenoise.evidence.findings import Finding, Findings, Measurement
from petdenoise.evidence.pictures import colour, summary_sheets
from petdenoise.scans import DicomSource
from petdenoise.scans.dicom.derived import MAKER, new_uid
from petdenoise.scans.dicom.derived_objects import DerivedObjects
from petdenoise.scans.geometry.orientation import as_axial

# The new series follow the harmonised one, which comes first after the result.
_PLACES = {"summary": 2, "segmentation": 3, "measurements": 4}
# DICOM leaves the coding schemes that start with 99 to their makers.
_SCHEME = "99PETDENOISE"
# By a place's verdict, or the kind of any other outline.
_TYPES = {
    "weak support": Code("WEAK_SUPPORT", _SCHEME, "Focus that may be noise"),
    "weakened": Code("WEAKENED", _SCHEME, "Focus faded by denoising"),
    "texture lost": Code("TEXTURE_LOST", _SCHEME, "Region smoothed beyond its noise"),
    "hot spot": Code("HOT_SPOT", _SCHEME, "Hot spot, which may be a normal organ"),
    "lesion": Code("LESION", _SCHEME, "Lesion outlined by the user"),
    "region": Code("REGION", _SCHEME, "Region outlined by the user"),
    "liver": Code("LIVER", _SCHEME, "Reference sphere in the liver"),
    "blood pool": Code("BLOOD_POOL", _SCHEME, "Reference region in the blood pool"),
}
_SUV = Code("g/ml{SUVbw}", "UCUM", "Standardized Uptake Value body weight")
_SUL = Code("g/ml{SUVlbm(Janma)}", "UCUM", "Standardized Uptake Value lean body mass (Janma)")
_ML, _ARBITRARY = Code("ml", "UCUM", "milliliter"), Code("[arb'U]", "UCUM", "arbitrary unit")
# Viewers print a unit's code after the value, so UCUM's plain `1` would read as a further digit.
_RATIO = Code("{ratio}", "UCUM", "ratio")
_UNITS = {"SUV": _SUV, "BQML": Code("Bq/ml", "UCUM", "Becquerels/milliliter")}
# A column of measurements.csv: the start of its code, its name, and its unit if that is not the image's.
_COLUMNS = {
    "max": ("MAX", "Maximum", None),
    "peak": ("PEAK", "Peak", None),
    "peak_low": ("LOW", "Lower 95% limit of the peak", None),
    "peak_high": ("HIGH", "Upper 95% limit of the peak", None),
    "mean": ("MEAN", "Mean", None),
    "sul_peak": ("SUL_PEAK", "SULpeak", _SUL),
    "volume_ml": ("VOLUME41", "41% volume", _ML),
    "liver_ratio": ("TO_LIVER", "Peak over the liver's mean", _RATIO),
}
_DERIVATIONS = {"max": codes.SCT.Maximum, "peak": codes.DCM.PeakValueWithinROI, "mean": codes.SCT.Mean}
_WHEN = {"original": "before", "denoised": "after"}


def write_evidence(findings: Findings, result: DicomSource, folder: Path) -> None:
    """Write each new series into a subfolder. A scan with no activity gets only the summary.

    Args:
        result: The denoised series as it was written. The objects refer to its images, and their UIDs follow from its.
    """
    study, segments = DerivedObjects(result), [*wording.shown(findings), *findings.foci[: wording.MOST_SHOWN]]
    with warnings.catch_warnings(action="ignore"):  # About odd UIDs, which they would quote.
        series = {"summary": _summary(findings, study)}
        if segments:
            planes = [_planes(findings, each) for each in segments]
            images = {index: study.stand_in(index) for index in sorted(set().union(*planes))}
            outlines = _segmentation(segments, planes, images, study)
            evidence = [next(iter(images.values())), outlines]
            series |= {"segmentation": [outlines], "measurements": [_report(findings, segments, evidence, study)]}
        for kind, objects in series.items():
            for number, made in enumerate(objects, start=1):
                study.write(made, folder / kind / f"{number:05d}.dcm")


def _summary(findings: Findings, study: DerivedObjects) -> list[Dataset]:
    places = f", {plural(len(findings.foci), 'place')} to check" if findings.foci else ""
    description = f"Denoising report{places}{', SERIES MARKED' if findings.marks else ''}"
    captures: list[Dataset] = []
    for number, sheet in enumerate(summary_sheets(findings), start=1):
        capture = hd.sc.SCImage(
            np.asarray(sheet),
            photometric_interpretation="RGB",
            bits_allocated=8,
            coordinate_system="PATIENT",
            patient_orientation=("L", "F"),
            study_instance_uid=study.study_uid,
            software_versions=__version__,
            **study.naming("summary", _PLACES["summary"], description, number),
        )
        # The sheets hold text, but none that names the patient.
        capture.BurnedInAnnotation, capture.ConversionType, capture.Laterality = "NO", "WSD", ""
        captures.append(capture)
    return captures


def _tracking(segment: Measurement, number: int, study: DerivedObjects) -> tuple[str, str]:
    """The UID and the name by which a segment and its measurements belong together."""
    name = wording.in_ascii(wording.title(segment)).replace("\\", "/")[:48]
    return study.uid("segment", number), f"{name}, slice {segment.slice}"


def _type(segment: Measurement) -> Code:
    return _TYPES[segment.listed.verdict if isinstance(segment, Finding) else segment.outline.kind]


def _planes(findings: Findings, segment: Measurement) -> dict[int, np.ndarray]:
    """Its pixels in each of the series' images that it lies in, as flat indices."""
    shape = findings.denoised.frames.shape[1:]
    corner = [whole.start + part.start for whole, part in zip(findings.box, segment.outline.box, strict=True)]
    voxels = tuple((np.argwhere(segment.outline.mask) + corner).T)
    indices: tuple[np.ndarray, ...] = tuple(np.broadcast_to(along, shape) for along in np.ix_(*map(np.arange, shape)))
    images, rows, columns = (as_axial(each, findings.denoised.affine)[0][voxels] for each in indices)
    pixels = rows * shape[2] + columns
    return {index: pixels[images == index] for index in np.unique(images).tolist()}


def _segmentation(
    segments: list[Measurement], planes: list[dict[int, np.ndarray]], images: dict[int, Dataset], study: DerivedObjects
) -> Dataset:
    """Segments may overlap, and highdicom would need a whole volume for each. So it lays the frames out from one
    pixel a segment, and the outlines are put in afterwards.
    """
    algorithm = hd.AlgorithmIdentificationSequence(MAKER, codes.DCM.NeighborhoodAnalysis, __version__)
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            _tracking(each, number, study)[1],
            codes.SCT.SpatialAndRelationalConcept,
            _type(each),
            "AUTOMATIC",
            algorithm,
            *_tracking(each, number, study),
            display_color=hd.color.CIELabColor.from_rgb(*ImageColor.getrgb(colour(each))),
        )
        for number, each in enumerate(segments, start=1)
    ]
    first = next(iter(images.values()))
    markers = np.zeros((len(images), first.Rows * first.Columns), np.uint8)
    for row, index in zip(markers, images, strict=True):
        numbers = [number for number, own in enumerate(planes, start=1) if index in own]
        row[: len(numbers)] = numbers
    made = hd.seg.Segmentation(
        list(images.values()),
        markers.reshape(-1, first.Rows, first.Columns),
        "BINARY",
        descriptions,
        manufacturer_model_name=MAKER,
        software_versions=__version__,
        device_serial_number="0",
        content_label="MEASURED",
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **study.naming("segmentation", _PLACES["segmentation"], "Denoising report: outlines"),
    )
    for item in (*made.DimensionOrganizationSequence, *made.DimensionIndexSequence):
        item.DimensionOrganizationUID = study.uid("dimensions")
    index_of = {image.SOPInstanceUID: index for index, image in images.items()}
    frames = np.zeros((made.NumberOfFrames, markers.shape[1]), bool)
    for frame, groups in zip(frames, made.PerFrameFunctionalGroupsSequence, strict=True):
        image = groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        # A lone segment's number is among the shared groups.
        number = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber if len(segments) > 1 else 1
        frame[planes[number - 1][index_of[image]]] = True
    made.PixelData = np.packbits(frames, bitorder="little").tobytes().ljust(len(made.PixelData), b"\0")
    made.SegmentsOverlap = "UNDEFINED"
    return made


def _group(segment: Measurement, number: int, outlines: Dataset, study: DerivedObjects) -> hd.sr.ContentSequence:
    """Without its figures."""
    source = hd.sr.SourceSeriesForSegmentation(study.series_uid)
    group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(*_tracking(segment, number, study)),
        referenced_segment=hd.sr.ReferencedSegment(
            outlines.SOPClassUID, outlines.SOPInstanceUID, number, source_series=source
        ),
        finding_type=_type(segment),
    )
    # highdicom's default tells a viewer to run the items together, without their names.
    group[0].ContinuityOfContent = "SEPARATE"
    return group


def _figures(findings: Findings, segment: Measurement) -> Iterator[Dataset]:
    """Every segment has the same, as a viewer takes the first one's for the columns of all."""
    unit, rows = _UNITS.get(findings.units, _ARBITRARY), findings.rows([segment])
    yield _number(codes.SCT.Volume, segment.outline.mask.sum() * np.prod(findings.spacing) / 1000, _ML)
    for measure, how in _DERIVATIONS.items() if unit is _SUV else ():
        item = _number(codes.DCM.Suvbw, getattr(segment.denoised, measure), unit)
        item.ContentSequence = [hd.sr.CodeContentItem(codes.DCM.Derivation, how, "HAS CONCEPT MOD")]
        yield item
    for column, (code, meaning, own_unit) in _COLUMNS.items():
        for row in rows if all(row[column] is not None for row in rows) else ():
            when = _WHEN[row["image"]]
            yield _number(
                Code(f"{code}_{when.upper()}", _SCHEME, f"{meaning} {when} denoising"), row[column], own_unit or unit
            )
    if isinstance(segment, Finding):
        yield _comment(wording.caption(findings, segment)[0])


def _number(name: Code, amount: float, unit: Code) -> Dataset:
    return hd.sr.NumContentItem(name, float(f"{amount:.5g}"), unit, relationship_type="CONTAINS")


def _comment(text: str) -> hd.sr.TextContentItem:
    return hd.sr.TextContentItem(codes.DCM.Comment, wording.in_ascii(text), "CONTAINS")


def _report(findings: Findings, segments: list[Measurement], evidence: list[Dataset], study: DerivedObjects) -> Dataset:
    """One group for each segment, in their order, as 3D Slicer expects. The words follow in their own container."""
    groups: list = [_group(each, number, evidence[-1], study) for number, each in enumerate(segments, start=1)]
    device = hd.sr.DeviceObserverIdentifyingAttributes(new_uid("observer"), name=MAKER)
    observer = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device))
    procedure = Code("44136-0", "LN", "PET unspecified body region")
    # Under TID 1500's general title, OHIF looks for drawn coordinates and shows nothing. Under this one it shows all.
    content = hd.sr.MeasurementReport(observer, procedure, groups, codes.DCM.PETMeasurementReport)
    content[0].ContinuityOfContent = "SEPARATE"
    said = (*wording.statements(findings), *wording.changes(findings, wording.shown(findings)))
    texts = wording.SCOPE, *(f"{each.claim} {each.detail}" for each in said), *wording.notes(findings), findings.method
    words = hd.sr.ContainerContentItem(Code("C0034375", "UMLS", "Qualitative Evaluations"), False, None, "CONTAINS")
    words.ContentSequence = hd.sr.ContentSequence([_comment(text) for text in texts if text])
    made = hd.sr.EnhancedSR(
        evidence,
        content[0],
        is_complete=True,
        software_versions=__version__,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, MAKER)],
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **study.naming("measurements", _PLACES["measurements"], "Denoising report: measurements"),
    )
    # highdicom copies and searches all that it is given, which would take longer than the rest of the report.
    for group, segment in zip(made.ContentSequence[-1].ContentSequence, segments, strict=True):
        group.ContentSequence.extend(_figures(findings, segment))
    made.ContentSequence.append(words)
    return made
