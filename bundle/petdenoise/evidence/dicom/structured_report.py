"""The measurements and the findings as an Enhanced SR that follows TID 1500."""

from collections.abc import Iterator, Sequence

from pydicom import uid

from petdenoise.evidence import wording
from petdenoise.evidence.dicom.segmentation import SCHEME, reference_to
from petdenoise.evidence.findings import Finding, Findings, Measurement
from petdenoise.scans.dicom.derived import MAKER, new_uid
from petdenoise.scans.dicom.header import Header, Value, code, new_header

Code = Sequence[Header]

_SUV = code("g/ml{SUVbw}", "UCUM", "Standardized Uptake Value body weight")
_SUL = [
    new_header(
        LongCodeValue="g/ml{SUVlbm(Janma)}",
        CodingSchemeDesignator="UCUM",
        CodeMeaning="Standardized Uptake Value lean body mass (Janma)",
    )
]
_ML, _ARBITRARY = code("ml", "UCUM", "milliliter"), code("[arb'U]", "UCUM", "arbitrary unit")
# Viewers print a unit's code after the value, so UCUM's plain `1` would read as a further digit.
_RATIO = code("{ratio}", "UCUM", "ratio")
_UNITS = {"SUV": _SUV, "BQML": code("Bq/ml", "UCUM", "Becquerels/milliliter")}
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
_DERIVATIONS = {
    "max": code("56851009", "SCT", "Maximum"),
    "peak": code("126031", "DCM", "Peak Value Within ROI"),
    "mean": code("373098007", "SCT", "Mean"),
}
_WHEN = {"original": "before", "denoised": "after"}
_MODIFIER, _CONTEXT = "HAS CONCEPT MOD", "HAS OBS CONTEXT"


def new_report(findings: Findings, segments: list[Measurement], outlines: Header) -> Header:
    """One group for each segment of `outlines`, in their order, as 3D Slicer expects. The words follow them."""
    said = (*wording.statements(findings), *wording.changes(findings, wording.shown(findings)))
    texts = wording.SCOPE, *(f"{each.claim} {each.detail}" for each in said), *wording.notes(findings), findings.method
    language, images = code("en-US", "RFC5646", "English (United States)"), outlines.item("ReferencedSeriesSequence")
    described = zip(segments, outlines.items("SegmentSequence"), strict=True)
    content = [
        _coded(_dcm(121049, "Language of Content Item and Descendants"), language, _MODIFIER),
        _coded(_dcm(121005, "Observer Type"), _dcm(121007, "Device"), _CONTEXT),
        _item("UIDREF", _dcm(121012, "Device Observer UID"), _CONTEXT, UID=new_uid("observer")),
        _item("TEXT", _dcm(121013, "Device Observer Name"), _CONTEXT, TextValue=MAKER),
        _coded(_dcm(121058, "Procedure reported"), code("44136-0", "LN", "PET unspecified body region"), _MODIFIER),
        _container(_dcm(126010, "Imaging Measurements"), [_group(findings, *each, outlines) for each in described]),
        _container(code("C0034375", "UMLS", "Qualitative Evaluations"), [_comment(text) for text in texts if text]),
    ]
    files = (images, images.items("ReferencedInstanceSequence")), (outlines, [reference_to(outlines)])
    evidence = [
        new_header(SeriesInstanceUID=series.text("SeriesInstanceUID"), ReferencedSOPSequence=own)
        for series, own in files
    ]
    # Under TID 1500's general title, OHIF looks for drawn coordinates and shows nothing. Under this one it shows all.
    root = _container(_dcm(126003, "PET Measurement Report"), content, "1500").without("RelationshipType")
    return root.updated(
        SOPClassUID=uid.EnhancedSRStorage,
        Modality="SR",
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CodingSchemeIdentificationSequence=[new_header(CodingSchemeDesignator=SCHEME, CodingSchemeName=MAKER)],
        CurrentRequestedProcedureEvidenceSequence=[
            new_header(StudyInstanceUID=outlines.text("StudyInstanceUID"), ReferencedSeriesSequence=evidence)
        ],
    )


def _group(findings: Findings, segment: Measurement, described: Header, outlines: Header) -> Header:
    reference = reference_to(outlines).updated(ReferencedSegmentNumber=described.numbers("SegmentNumber"))
    series_uid = outlines.item("ReferencedSeriesSequence").text("SeriesInstanceUID")
    content = [
        _item("TEXT", _dcm(112039, "Tracking Identifier"), _CONTEXT, TextValue=described.text("TrackingID")),
        _item("UIDREF", _dcm(112040, "Tracking Unique Identifier"), _CONTEXT, UID=described.text("TrackingUID")),
        _coded(_dcm(121071, "Finding"), described.items("SegmentedPropertyTypeCodeSequence")),
        _item("IMAGE", _dcm(121191, "Referenced Segment"), ReferencedSOPSequence=[reference]),
        _item("UIDREF", _dcm(121232, "Source Series for Segmentation"), UID=series_uid),
    ]
    return _container(_dcm(125007, "Measurement Group"), [*content, *_figures(findings, segment)], "1411")


def _figures(findings: Findings, segment: Measurement) -> Iterator[Header]:
    """Every segment has the same, as a viewer takes the first one's for the columns of all."""
    unit, rows = _UNITS.get(findings.units, _ARBITRARY), findings.rows([segment])
    yield _number(code("118565006", "SCT", "Volume"), segment.outline.volume_ml(findings.spacing), _ML)
    for measure, how in _DERIVATIONS.items() if unit is _SUV else ():
        item = _number(_dcm(126401, "SUVbw"), getattr(segment.denoised, measure), unit)
        yield item.updated(ContentSequence=[_coded(_dcm(121401, "Derivation"), how, _MODIFIER)])
    for column, (start, meaning, own_unit) in _COLUMNS.items():
        for row in rows if all(row[column] is not None for row in rows) else ():
            when = _WHEN[row["image"]]
            name = code(f"{start}_{when.upper()}", SCHEME, f"{meaning} {when} denoising")
            yield _number(name, row[column], own_unit or unit)
    if isinstance(segment, Finding):
        yield _comment(wording.caption(findings, segment)[0])


def _dcm(value: int, meaning: str) -> Code:
    return code(str(value), "DCM", meaning)


def _item(kind: str, name: Code, relationship: str = "CONTAINS", **values: Value) -> Header:
    return new_header(RelationshipType=relationship, ValueType=kind, ConceptNameCodeSequence=name, **values)


def _container(name: Code, content: Sequence[Header], template: str = "") -> Header:
    """With `CONTINUOUS`, a viewer would run the items together, without their names."""
    item = _item("CONTAINER", name, ContinuityOfContent="SEPARATE", ContentSequence=content)
    named = new_header(MappingResource="DCMR", TemplateIdentifier=template)
    return item.updated(ContentTemplateSequence=[named]) if template else item


def _coded(name: Code, value: Code, relationship: str = "CONTAINS") -> Header:
    return _item("CODE", name, relationship, ConceptCodeSequence=value)


def _number(name: Code, amount: float, unit: Code) -> Header:
    value = new_header(NumericValue=f"{amount:.5g}", MeasurementUnitsCodeSequence=unit)
    return _item("NUM", name, MeasuredValueSequence=[value])


def _comment(text: str) -> Header:
    return _item("TEXT", _dcm(121106, "Comment"), TextValue=wording.in_ascii(text))
