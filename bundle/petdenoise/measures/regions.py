"""Named regions of a label map."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from petdenoise.errors import InputError
from petdenoise.measures.roi import Labels, Mask
from petdenoise.scans.geometry.boxes import Box, enclosing
from petdenoise.tables import normalise, read_table

NO_REGION = "elsewhere"
BLOOD_NAMES = ("aorta", "blood", "blood_pool", "left_ventricle", "artery", "carotid")


@dataclass(frozen=True)
class Regions:
    """Labels with the same name form one region. If any label has a name, those without one form none."""

    labels: Labels
    names: Mapping[int, str]

    def name(self, label: int) -> str:
        return self.names.get(label, NO_REGION) if self.names or not label else f"label {label}"

    def under(self, box: Box, outline: Mask) -> str:
        """The region that holds most of an outline."""
        labels, counts = np.unique(self.labels[box][outline], return_counts=True)
        return self.name(int(labels[counts.argmax()]))

    def mask(self, *names: str) -> Mask:
        """The regions with one of these normalised names."""
        return np.isin(self.labels, [label for label, name in self.names.items() if normalise(name) in names])

    def __iter__(self) -> Iterator[tuple[str, Box, Mask]]:
        """Each region that is present: its name, its box, and its mask in that box."""
        boxes: dict[str, dict[int, Box]] = defaultdict(dict)
        for label, box in enumerate(ndimage.find_objects(self.labels), start=1):
            if box is not None and self.name(label) != NO_REGION:
                boxes[self.name(label)][label] = box
        for name, parts in boxes.items():
            box = enclosing(*parts.values())
            yield name, box, np.isin(self.labels[box], list(parts))


def region_names_for(labels: Path | None, names: Path | None) -> dict[int, str]:
    """From the file `names`, or else from a `regions.json` beside the labels or above them. Empty without either."""
    if names is None and labels:
        folder = labels if labels.is_dir() else labels.parent
        usual = (each / "regions.json" for each in (folder, folder.resolve().parent))
        names = next(filter(Path.is_file, usual), None)
    return _read_names(names) if names else {}


def _read_names(path: Path) -> dict[int, str]:
    """From JSON, as `{"1": "liver"}` or `{"liver": 1}`, or from a table with the columns `label` and `name`."""
    if path.suffix.lower() != ".json":
        rows = read_table(path, ["label", "name"])
        return {int(label): row.text("name") for row in rows if (label := row.number("label")) and row.given("name")}
    try:
        pairs = json.loads(path.read_bytes()).items()
        return dict((value, key) if isinstance(value, int) else (int(key), str(value)) for key, value in pairs)
    except (ValueError, AttributeError) as error:
        raise InputError(path, "does not name labels", 'Write it as {"1": "liver", "2": "bone"}') from error
