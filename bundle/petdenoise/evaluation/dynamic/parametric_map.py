"""A map of slopes as a DICOM Parametric Map, in the study of the series that it was fitted to."""

import hashlib
import warnings
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom.sr.coding import Code

from petdenoise import __version__
from petdenoise.evaluation.dynamic.maps import LOGAN, PATLAK, Kind
from petdenoise.scans import DicomSource
from petdenoise.scans.dicom.derived import MAKER
from petdenoise.scans.dicom.derived_objects import DerivedObjects
from petdenoise.scans.scan import Volume, only_finite

# The new series follow those of the evidence.
_PLACES = {PATLAK: 5, LOGAN: 6}
# DICOM has no code for either slope, and leaves the coding schemes that start with 99 to their makers.
_SCHEME = "99PETDENOISE"


def write_parametric_map(slopes: Volume, kind: Kind, method: str, series: DicomSource, folder: Path) -> None:
    """Write one file into a subfolder with the map's name. A voxel without a slope is 0."""
    study, values = DerivedObjects(series), only_finite(slopes)
    top = max(float(np.quantile(values[values != 0], 0.998)) if values.any() else 0.0, 1e-6)
    meaning = hd.pm.RealWorldValueMapping(
        lut_label=kind.name.upper(),
        lut_explanation=kind.title,
        unit=Code(kind.unit, "UCUM", kind.unit.strip("{}")),
        value_range=(float(values.min()), float(values.max())),
        slope=1,
        intercept=0,
        quantity_definition=Code(kind.name.upper(), _SCHEME, kind.title),
    )
    with warnings.catch_warnings(action="ignore"):  # About odd UIDs, which they would quote.
        made = hd.pm.ParametricMap(
            [study.stand_in(index) for index in range(len(values))],
            values,
            manufacturer_model_name=MAKER,
            software_versions=__version__,
            device_serial_number="0",
            contains_recognizable_visual_features=False,
            real_world_value_mappings=[meaning],
            voi_lut_transformations=[hd.VOILUTTransformation(top / 2, top, voi_lut_function="LINEAR_EXACT")],
            content_label=kind.name.upper(),
            # Another input function gives other values, and so other UIDs.
            **study.naming(
                f"{kind.name} {hashlib.sha256(values.tobytes()).hexdigest()}", _PLACES[kind], f"{kind.title}, denoised"
            ),
        )
        made.DerivationDescription, made.Laterality = method.encode("ascii", "replace").decode()[:1024], ""
        study.write(made, folder / kind.name / "00001.dcm")
