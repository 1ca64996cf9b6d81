"""What `petdenoise denoise --report` adds for a scan with frames: the result against its input."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from petdenoise.evaluation.dynamic.curves import BODY, Areas, CaseCurves, body_area, lesion_areas
from petdenoise.evaluation.dynamic.maps import Kind, maps_figure, region_means, slope_maps
from petdenoise.evaluation.dynamic.movement import Movement
from petdenoise.evaluation.dynamic.page import write_curves
from petdenoise.evaluation.dynamic.slopes import Fit
from petdenoise.evaluation.dynamic.times import FrameTimes
from petdenoise.evidence.findings import Findings
from petdenoise.measures.roi import indices_of
from petdenoise.reporting.page import Statement, Table, number
from petdenoise.reporting.pictures import data_uri
from petdenoise.scans import Derivation, DicomSource, Scan, write_scan
from petdenoise.scans.geometry.orientation import as_axial, axial_geometry, patient_position
from petdenoise.scans.notes import describe_series

BEFORE, AFTER = "Before", "After"
# A slope's change is a finding from this share. A slope near zero counts as if it had this share of the highest one.
_CHANGED, _NEAR_ZERO = 0.1, 0.1
_MOST_NAMED = 5


class CurvesReport:
    """The curves, slopes, maps and motion of one denoised scan."""

    def __init__(self, source: Scan, denoised: Scan, fit: Fit, areas: Areas) -> None:
        self._scans, self._areas = {BEFORE: source, AFTER: denoised}, body_area(denoised) | areas
        self._curves = CaseCurves("", source.units or "", FrameTimes.of(source), self._areas)
        for name, scan in self._scans.items():
            self._curves.add(name, scan)
        self._curves.fit(fit)
        self._movement = Movement.of(source)
        self._curves.warnings = self._movement.warnings(self._areas) if self._movement else {}

    @classmethod
    def beside(cls, source: Scan, fit: Fit, regions: Areas, findings: Findings) -> Self:
        """With the lesions or hot spots of the main page, under the same names."""
        lesions = {name: area for name, area in lesion_areas(findings).items() if name not in regions}
        return cls(source, findings.denoised, fit, regions | lesions)

    @property
    def findings(self) -> list[Statement]:
        """For the top of both pages."""
        findings = []
        if changes := list(self._changes()):
            findings.append(Statement("caution", "Denoising changed slopes.", _listed(changes)))
        if spoiled := [f"{name}: {text}" for name, text in self._curves.warnings.items()]:
            findings.append(Statement("caution", "The patient moved, and curves are off.", _listed(spoiled)))
        return findings

    def write(self, folder: Path, series: DicomSource | None) -> None:
        """Into a folder that exists. `series` is the result as it was written, if that is DICOM."""
        times, movement = self._curves.times, self._movement
        if movement:
            movement.write(folder / "motion.csv", times)
        write_curves(
            [self._curves],
            folder / "curves.html",
            series=describe_series(self._scans[BEFORE]),
            findings=self.findings,
            places=self._places(),
            motion=movement and data_uri(movement.figure(times)),
            maps=list(self._write_maps(folder, series)),
        )

    def _changes(self) -> Iterator[str]:
        before, after = (self._curves.slopes[name] for name in self._scans)
        for index, name in enumerate(("Patlak", "Logan")):
            old, new = (np.array([each[index] for each in slopes.values()]) for slopes in (before, after))
            least = _NEAR_ZERO * np.nanmax(np.abs(old), initial=0) if name == "Patlak" else 0
            for region, first, last in zip(before, old.tolist(), new.tolist(), strict=True):
                if abs(last - first) > _CHANGED * max(abs(first), least) > 0 and first:
                    yield f"{region}: {name} {number(first)} to {number(last)} ({(last - first) / abs(first):+.0%})"

    def _places(self) -> Table:
        scan, rows = self._scans[AFTER], []
        affine = axial_geometry(scan.frames.shape[1:], scan.affine)[1]
        for name, (box, mask) in self._areas.items():
            if name != BODY:
                voxels = indices_of(mask, box)
                place = (number(each, 0) for each in patient_position(affine, voxels.mean(axis=0)))
                rows.append([name, *place, number(len(voxels) * scan.spacing.prod() / 1000)])
        note = "Each region's centre in DICOM's patient coordinates: towards the left, the back and the head."
        return Table("Where the regions are", ("Region", "x, mm", "y, mm", "z, mm", "Volume, mL"), rows, note)

    def _write_maps(self, folder: Path, series: DicomSource | None) -> Iterator[tuple[Kind, str, Table]]:
        """The result's maps as files. Yields each kind's picture and its regional means, before and after."""
        plots, affine = self._curves.plots, self._scans[AFTER].affine
        if len(plots) < len(self._scans) or not self._areas[BODY][1].any():
            return
        maps = {name: slope_maps(scan, plots[name], self._areas) for name, scan in self._scans.items()}
        for index, (kind, result) in enumerate(maps[AFTER].items()):
            method = " ".join(self._curves.notes)
            derivation = Derivation(kind.title, method, denoised=True)
            write_scan(Scan(result, affine, derivation=derivation), folder / f"{kind.name}.nii.gz")
            if series:
                from petdenoise.evaluation.dynamic.parametric_map import write_parametric_map

                write_parametric_map(result, kind, method, series, folder / "dicom")
            axial = {name: as_axial(each[kind], affine)[0] for name, each in maps.items()}
            means = [region_means(each, self._areas) for each in axial.values()]
            rows = [
                [region, number(float(slopes[index])), *(number(each[region]) for each in means)]
                for region, slopes in self._curves.slopes[AFTER].items()
                if not np.isnan(slopes[index])
            ]
            columns = ("Region", "Slope of its curve, after", "Mean of the map, before", "Mean of the map, after")
            picture = data_uri(maps_figure(axial, kind, self._areas, as_axial(result, affine)[1]))
            yield kind, picture, Table(f"{kind.title}: regions and maps", columns, rows)


def _listed(items: list[str]) -> str:
    more = f"; and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return f"{'; '.join(items[:_MOST_NAMED])}{more}."
