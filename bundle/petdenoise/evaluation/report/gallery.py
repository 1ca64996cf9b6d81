"""Pictures of each case and of each lost or invented lesion. They wait on disk until the page is written."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from petdenoise.evaluation.case_images import Case
from petdenoise.evaluation.detection.lesions import Lesion
from petdenoise.evaluation.request import LOW, REFERENCE, Request
from petdenoise.evaluation.results.per_case import CaseResult
from petdenoise.reporting.pictures import case_figure, data_uri
from petdenoise.reporting.tiles import TILE_MM, image_uri, tiles
from petdenoise.reporting.viewer import ViewerImages
from petdenoise.scans import read_scan
from petdenoise.scans.notes import sides_known

VIEWER_FOLDER = "viewer"


@dataclass(frozen=True)
class Card:
    """A lost or invented lesion.

    Attributes:
        number: Its number in lesions.csv.
        titles: The images in the picture, from left to right.
        ring: The diameter of the ring that marks it, as a share of a tile.
    """

    lesion: Lesion
    number: int
    units: str
    titles: list[str]
    ring: float
    picture: Path


@dataclass
class Gallery:
    """Each picture is a file in `folder` that holds its data URI. The viewer's images wait there too."""

    folder: Path
    request: Request
    cards: dict[str, list[Card]] = field(default_factory=dict)
    cases: dict[int, Path] = field(default_factory=dict)

    def add(self, case: Case, result: CaseResult) -> None:
        for method in self.request.methods:
            titles = [name for name in (REFERENCE, LOW, method) if name in case.images]
            for number, lesion in enumerate(result.images[method].lesions, start=1):
                if lesion.outcome != "TP":
                    width_mm = max(TILE_MM, 2.5 * lesion.diameter_mm)
                    picture = self._keep(image_uri(_tiles(case, titles, lesion, width_mm, result.tissue)))
                    ring = (lesion.diameter_mm + 16) / width_mm
                    self.cards.setdefault(method, []).append(Card(lesion, number, case.units, titles, ring, picture))
        lesions = {name: result.images[name].lesions for name in self.request.methods}
        if faulty := [name for name, group in lesions.items() if any(each.outcome != "TP" for each in group)]:
            self._keep_images(case, faulty, result.number)
        telling = min(
            (lesion for group in lesions.values() for lesion in group),
            key=lambda lesion: (
                lesion.outcome == "TP",
                lesion.diameter_mm > 25,
                -lesion.reference.peak - lesion.test.peak,
            ),
            default=None,
        )
        level = int(case.images[REFERENCE].sum(axis=(1, 2)).argmax())
        if telling and self.request.amyloid_cutoff is None:
            level = round(telling.position[0])
        marks = {name: [(each.position, each.outcome) for each in group] for name, group in lesions.items()}
        self.cases[result.number] = self._keep(
            data_uri(case_figure(case.images, case.spacing, level, marks, case.units))
        )

    @staticmethod
    def images_of(number: int) -> str:
        """A case's file for the viewer, as seen from the report."""
        return f"{VIEWER_FOLDER}/case-{number}.js"

    def move_images(self, report_folder: Path) -> None:
        if self.cards:
            shutil.move(self.folder / VIEWER_FOLDER, report_folder)

    def _keep_images(self, case: Case, methods: list[str], number: int) -> None:
        volumes = {name: case.images[name] for name in (REFERENCE, LOW, *methods) if name in case.images}
        ct = read_scan(case.files.images["ct"]) if "ct" in case.files.images else None
        (self.folder / VIEWER_FOLDER).mkdir(exist_ok=True)
        images = ViewerImages(volumes, case.affine, case.units, ct=ct, sides_known=sides_known(case.files.full))
        images.write(self.folder / self.images_of(number))

    def _keep(self, uri: str) -> Path:
        path = self.folder / str(len(self.cases) + sum(map(len, self.cards.values())))
        path.write_text(uri, encoding="ascii")
        return path


def _tiles(case: Case, names: list[str], lesion: Lesion, width_mm: float, tissue: float) -> Image.Image:
    top = max(lesion.reference.max, lesion.test.max, 2 * lesion.reference.background, tissue)
    return tiles([case.images[name] for name in names], case.spacing, lesion.position, width_mm, top)
