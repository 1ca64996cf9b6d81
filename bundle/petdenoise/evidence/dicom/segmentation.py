"""The outlines as a binary DICOM Segmentation. Segments may overlap."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import uid

from petdenoise import __version__
from petdenoise.evidence import wording
from petdenoise.evidence.findings import Finding, Findings, Measurement
from petdenoise.evidence.pictures import colour
from petdenoise.scans import DicomSource
from petdenoise.scans.dicom.derived import MAKER
from petdenoise.scans.dicom.derived_objects import DerivedObjects
from petdenoise.scans.dicom.header import Header, code, new_header
from petdenoise.scans.geometry.orientation import as_axial

SCHEME = "99PETDENOISE"
"""DICOM leaves the coding schemes that start with 99 to their makers."""

# By a place's verdict, or the kind of any other outline. Each key gives its code, such as `WEAK_SUPPORT`.
_TYPES = {
    "weak support": "Focus that may be noise",
    "weakened": "Focus faded by denoising",
    "texture lost": "Region smoothed beyond its noise",
    "hot spot": "Hot spot, which may be a normal organ",
    "lesion": "Lesion outlined by the user",
    "region": "Region outlined by the user",
    "liver": "Reference sphere in the liver",
    "blood pool": "Reference region in the blood pool",
}
# The tags of each dimension's attribute, and of the functional group that holds it.
_DIMENSIONS = {
    "Referenced Segment Number": ((0x0062, 0x000B), (0x0062, 0x000A)),
    "Image Position Patient": ((0x0020, 0x0032), (0x0020, 0x9113)),
}
_DERIVED = new_header(DerivationCodeSequence=code("113076", "DCM", "Segmentation"))
_SOURCE = new_header(
    SpatialLocationsPreserved="YES",
    PurposeOfReferenceCodeSequence=code("121322", "DCM", "Source image for image processing operation"),
)


def new_segmentation(
    findings: Findings, segments: list[Measurement], series: DicomSource, study: DerivedObjects
) -> Header:
    """A frame for each segment in each of the series' images that it lies in. A dynamic series gives its last frame."""
    planes, (rows, columns) = series.frames[-1], series.shape[-2:]
    frames = [
        (number, index, pixels)
        for number, each in enumerate(segments, start=1)
        for index, pixels in _pixels(findings, each).items()
    ]
    ranks = {index: rank for rank, index in enumerate(sorted({index for _, index, _ in frames}), start=1)}
    files = {planes[index].header.text("SOPInstanceUID"): reference_to(planes[index].header) for index in ranks}

    @cache
    def on_image(index: int) -> Header:
        plane = planes[index]
        source = files[plane.header.text("SOPInstanceUID")] | _SOURCE
        if plane.file.shape[0] > 1:
            source = source.updated(ReferencedFrameNumber=plane.index + 1)
        return new_header(
            DerivationImageSequence=[_DERIVED.updated(SourceImageSequence=[source])],
            PlanePositionSequence=[new_header(ImagePositionPatient=plane.header.numbers("ImagePositionPatient"))],
        )

    # One bit for each pixel, with no gap between the frames.
    places = np.concatenate([pixels + at * rows * columns for at, (_, _, pixels) in enumerate(frames)])
    bits = np.zeros(-(-len(frames) * rows * columns // 8), np.uint8)
    np.add.at(bits, places // 8, (1 << places % 8).astype(np.uint8))
    dimensions = new_header(DimensionOrganizationUID=study.uid("dimensions"))
    return new_header(
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        ImageType="DERIVED\\PRIMARY",
        ManufacturerModelName=MAKER,
        DeviceSerialNumber="0",
        ContentLabel="MEASURED",
        ContentDescription="",
        FrameOfReferenceUID=series.header.text("FrameOfReferenceUID") or study.uid("frame of reference"),
        PositionReferenceIndicator="",
        ReferencedSeriesSequence=[
            new_header(SeriesInstanceUID=study.series_uid, ReferencedInstanceSequence=list(files.values()))
        ],
        SegmentationType="BINARY",
        SegmentsOverlap="UNDEFINED",
        SegmentSequence=[_described(each, number, study) for number, each in enumerate(segments, start=1)],
        DimensionOrganizationSequence=[dimensions],
        DimensionIndexSequence=[
            dimensions.updated(DimensionIndexPointer=tag, FunctionalGroupPointer=group, DimensionDescriptionLabel=name)
            for name, (tag, group) in _DIMENSIONS.items()
        ],
        SharedFunctionalGroupsSequence=[_grid(series)],
        PerFrameFunctionalGroupsSequence=[
            on_image(index).updated(
                FrameContentSequence=[new_header(DimensionIndexValues=(number, ranks[index]))],
                SegmentIdentificationSequence=[new_header(ReferencedSegmentNumber=number)],
            )
            for number, index, _ in frames
        ],
        PhotometricInterpretation="MONOCHROME2",
        PresentationLUTShape="IDENTITY",
        LossyImageCompression="00",
        SamplesPerPixel=1,
        NumberOfFrames=len(frames),
        Rows=rows,
        Columns=columns,
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelRepresentation=0,
        PixelData=bits.tobytes(),
    )


def reference_to(header: Header) -> Header:
    return new_header(
        ReferencedSOPClassUID=header.text("SOPClassUID"), ReferencedSOPInstanceUID=header.text("SOPInstanceUID")
    )


def _grid(series: DicomSource) -> Header:
    header, step = series.header, round(float(np.linalg.norm(series.affine[:3, 0])), 5)
    sizes = new_header(PixelSpacing=header.numbers("PixelSpacing"), SliceThickness=step, SpacingBetweenSlices=step)
    orientation = new_header(ImageOrientationPatient=header.numbers("ImageOrientationPatient"))
    return new_header(PlaneOrientationSequence=[orientation], PixelMeasuresSequence=[sizes])


def _described(segment: Measurement, number: int, study: DerivedObjects) -> Header:
    kind = segment.listed.verdict if isinstance(segment, Finding) else segment.outline.kind
    label = wording.in_ascii(wording.title(segment)).replace("\\", "/")[:48] + f", slice {segment.slice}"
    family = code("123101", "DCM", "Neighborhood Analysis")
    return new_header(
        SegmentNumber=number,
        SegmentLabel=label,
        TrackingID=label,
        TrackingUID=study.uid("segment", number),
        SegmentedPropertyCategoryCodeSequence=code("309825002", "SCT", "Spatial and Relational Concept"),
        SegmentedPropertyTypeCodeSequence=code(kind.upper().replace(" ", "_"), SCHEME, _TYPES[kind]),
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=MAKER,
        SegmentationAlgorithmIdentificationSequence=[
            new_header(AlgorithmFamilyCodeSequence=family, AlgorithmName=MAKER, AlgorithmVersion=__version__)
        ],
        RecommendedDisplayCIELabValue=_in_lab(colour(segment)),
    )


@cache
def _in_lab(name: str) -> list[int]:
    """DICOM's 16 bits for each of Pillow's 8."""
    return [257 * band.tobytes()[0] for band in Image.new("RGB", (1, 1), name).convert("LAB").split()]


def _pixels(findings: Findings, segment: Measurement) -> dict[int, NDArray[np.int_]]:
    """Its pixels in each of the series' images that it lies in, as flat indices."""
    shape = findings.denoised.frames.shape[1:]
    corner = [whole.start + part.start for whole, part in zip(findings.box, segment.outline.box, strict=True)]
    voxels = tuple((np.argwhere(segment.outline.mask) + corner).T)
    indices: tuple[np.ndarray, ...] = tuple(np.broadcast_to(along, shape) for along in np.ix_(*map(np.arange, shape)))
    images, rows, columns = (as_axial(each, findings.denoised.affine)[0][voxels] for each in indices)
    pixels = rows * shape[2] + columns
    return {index: pixels[images == index] for index in np.unique(images).tolist()}
