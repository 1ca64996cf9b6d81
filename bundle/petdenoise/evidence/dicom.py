"""The evidence as DICOM objects in the result's study: a summary in pictures, a segmentation and a TID 1500 report."""

import math
import warnings
from pathlib import Path

import highdicom as hd
import numpy as np
from PIL import ImageColor
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from petdenoise import __version__
from petdenoise.evidence.findings import Finding, Findings
from petdenoise.evidence.pictures import VERDICT_COLOURS, summary_sheets
from petdenoise.evidence.wording import MOST_SHOWN, statements
from petdenoise.scans import DicomSource
from petdenoise.scans.dicom.derived import MAKER, new_uid
from petdenoise.scans.dicom.derived_objects import DerivedObjects
from petdenoise.words import plural

# The new series follow the harmonised one, which comes first after the result.
_PLACES = {"summary": 2, "segmentation": 3, "measurements": 4}
# DICOM leaves the coding schemes that start with 99 to their makers.
_SCHEME = "99PETDENOISE"
_VERDICTS = {
    "weak support": Code("WEAK_SUPPORT", _SCHEME, "Focus with weak support in the raw data"),
    "weakened": Code("WEAKENED", _SCHEME, "Focus weakened by denoising"),
    "texture lost": Code("TEXTURE_LOST", _SCHEME, "Region smoothed beyond its noise"),
}
_SUV = Code("{SUVbw}g/ml", "UCUM", "Standardized Uptake Value body weight")
# Viewers print a unit's code after the value, so UCUM's plain `1` would read as a further digit.
_FOCI, _SD, _RATIO = (Code(f"{{{name}}}", "UCUM", name) for name in ("foci", "SD", "ratio"))
_UNITS = {"SUV": _SUV, "BQML": Code("Bq/ml", "UCUM", "Becquerels/milliliter")}


def write_evidence(findings: Findings, result: DicomSource, folder: Path) -> None:
    """Write each new series into a subfolder. With no focus on the list, there is no segmentation.

    Args:
        result: The denoised series as it was written. The objects refer to its images, and their UIDs follow from its.
    """
    study, foci = DerivedObjects(result), findings.foci[:MOST_SHOWN]
    with warnings.catch_warnings(action="ignore"):  # About odd UIDs, which they would quote.
        series = {"summary": _summary(findings, study)}
        labels = findings.painted([each.number for each in foci], np.uint8) if foci else np.zeros((1, 1, 1), np.uint8)
        # The slices that each focus lies in.
        present = {int(index): set(np.unique(labels[index])) for index in np.flatnonzero(labels.any(axis=(1, 2)))}
        images = {index: study.stand_in(index) for index in present or [0]}
        groups: list[hd.sr.ContentSequence] = [_verdict(findings, study)]
        if foci:
            series["segmentation"] = [_segmentation(foci, labels[list(present)], list(images.values()), study)]
        for finding in foci:
            its_images = [images[index] for index, numbers in present.items() if finding.number in numbers]
            groups.append(_measured(finding, findings.units, series["segmentation"][0], its_images, study))
        series["measurements"] = [_report(groups, [*images.values(), *series.get("segmentation", ())], study)]
        for kind, objects in series.items():
            for number, made in enumerate(objects, start=1):
                study.write(made, folder / kind / f"{number:05d}.dcm")


def _summary(findings: Findings, study: DerivedObjects) -> list[Dataset]:
    count = plural(len(findings.foci), "focus", "foci") if findings.foci else "no focus"
    description = f"Denoising evidence: {count} listed{', SERIES MARKED' if findings.marks else ''}"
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


def _tracking(finding: Finding, study: DerivedObjects) -> tuple[str, str]:
    """The UID and the name by which the segment and its measurements belong together."""
    return study.uid("focus", finding.number), f"Focus {finding.title}"


def _segmentation(foci: list[Finding], labels: np.ndarray, images: list[Dataset], study: DerivedObjects) -> Dataset:
    algorithm = hd.AlgorithmIdentificationSequence(MAKER, codes.DCM.NeighborhoodAnalysis, __version__)
    segments = [
        hd.seg.SegmentDescription(
            finding.number,
            finding.title,
            codes.SCT.SpatialAndRelationalConcept,
            _VERDICTS[finding.listed.verdict],
            "AUTOMATIC",
            algorithm,
            *_tracking(finding, study),
            display_color=hd.color.CIELabColor.from_rgb(*ImageColor.getrgb(VERDICT_COLOURS[finding.listed.verdict])),
        )
        for finding in foci
    ]
    made = hd.seg.Segmentation(
        images,
        labels,
        "BINARY",
        segments,
        manufacturer_model_name=MAKER,
        software_versions=__version__,
        device_serial_number="0",
        content_label="LISTED_FOCI",
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **study.naming("segmentation", _PLACES["segmentation"], "Denoising evidence: outlines"),
    )
    for item in (*made.DimensionOrganizationSequence, *made.DimensionIndexSequence):
        item.DimensionOrganizationUID = study.uid("dimensions")
    return made


def _measurement(value: str, meaning: str, amount: float, unit: Code) -> hd.sr.Measurement:
    return hd.sr.Measurement(Code(value, _SCHEME, meaning), float(f"{amount:.4g}"), unit)


def _verdict(findings: Findings, study: DerivedObjects) -> hd.sr.MeasurementsAndQualitativeEvaluations:
    group = hd.sr.MeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(study.uid("verdict"), "Verdict"),
        measurements=[_measurement("LISTED", "Number of listed foci", len(findings.foci), _FOCI)],
    )
    for text in filter(None, (*(f"{each.claim} {each.detail}" for each in statements(findings)), findings.method)):
        comment = hd.sr.TextContentItem(codes.DCM.Comment, text.encode("ascii", "replace").decode(), "CONTAINS")
        group[0].ContentSequence.append(comment)
    return group


def _measured(
    finding: Finding, units: str, segmentation: Dataset, images: list[Dataset], study: DerivedObjects
) -> hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    listed, unit = finding.listed, _UNITS.get(units, Code("[arb'U]", "UCUM", "arbitrary unit"))
    measurements = [
        hd.sr.Measurement(codes.SCT.Volume, round(finding.volume_ml, 3), Code("ml", "UCUM", "milliliter")),
        _measurement("SUPPORT", "Support in the raw data, in standard deviations", listed.support, _SD),
        _measurement("MAX_BEFORE", "Maximum before denoising", finding.max_before, unit),
        _measurement("MAX_AFTER", "Maximum after denoising", finding.max_after, unit),
    ]
    if math.isfinite(listed.kept):
        measurements.append(
            _measurement("KEPT", "Rise after denoising, as a share of that before", listed.kept, _RATIO)
        )
    if unit is _SUV:
        after = round(finding.max_after, 3)
        measurements.append(hd.sr.Measurement(codes.DCM.Suvbw, after, _SUV, derivation=codes.SCT.Maximum))
    sources = [hd.sr.SourceImageForSegmentation(image.SOPClassUID, image.SOPInstanceUID) for image in images]
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(*_tracking(finding, study)),
        referenced_segment=hd.sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, finding.number, source_images=sources
        ),
        finding_type=_VERDICTS[listed.verdict],
        measurements=measurements,
    )


def _report(groups: list, evidence: list[Dataset], study: DerivedObjects) -> Dataset:
    device = hd.sr.DeviceObserverIdentifyingAttributes(new_uid("observer"), name=MAKER)
    observer = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device))
    procedure = Code("44136-0", "LN", "PET unspecified body region")
    # Under TID 1500's general title, OHIF looks for drawn coordinates and shows nothing. Under this one it shows all.
    content = hd.sr.MeasurementReport(observer, procedure, groups, codes.DCM.PETMeasurementReport)
    for group in groups:  # highdicom's default tells a viewer to run the items together, without their names.
        group[0].ContinuityOfContent = "SEPARATE"
    content[0].ContinuityOfContent = "SEPARATE"
    return hd.sr.EnhancedSR(
        evidence,
        content[0],
        is_complete=True,
        software_versions=__version__,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, MAKER)],
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **study.naming("measurements", _PLACES["measurements"], "Denoising evidence: measurements"),
    )
