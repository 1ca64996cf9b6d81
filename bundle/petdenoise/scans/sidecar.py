"""The PET-BIDS sidecar: a JSON file with an image's name."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from petdenoise.scans.names import image_stem
from petdenoise.scans.scan import SUV_UNITS

_UNITS = {"bq/ml": "BQML", "bq/cc": "BQML", "bqml": "BQML", "suv": SUV_UNITS, "suvbw": SUV_UNITS, "g/ml": SUV_UNITS}


def sidecar_path(image: Path) -> Path:
    return image.with_name(f"{image_stem(image)}.json")


@dataclass(frozen=True)
class Sidecar:
    """A sidecar's bytes, which are copied unchanged, and its fields: none if it is not a JSON object."""

    content: bytes
    fields: dict[str, Any]

    @classmethod
    def beside(cls, image: Path) -> Self | None:
        path = sidecar_path(image)
        if not path.is_file():
            return None
        content = path.read_bytes()
        try:
            return cls(content, dict(json.loads(content)))
        except (ValueError, TypeError):
            return cls(content, {})

    def text(self, name: str) -> str:
        return str(self.fields.get(name, "")).strip()

    def number(self, name: str) -> float | None:
        try:
            number = float(self.text(name))
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    @property
    def units(self) -> str | None:
        """DICOM's code for the units if there is one, or else the sidecar's own word, such as `kBq/mL`."""
        return _UNITS.get(self.text("Units").lower(), self.text("Units")) or None
