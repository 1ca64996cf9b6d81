"""Low-dose PET denoising that is judged by lesions and SUV.

```python
import petdenoise

scan = petdenoise.read_scan("series/")
petdenoise.write_scan(petdenoise.denoise_scan(scan).scan, "denoised/")
```
"""

import importlib
import json
from typing import TYPE_CHECKING, Any

from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS
from petdenoise.targets import MODULE_OF

if TYPE_CHECKING:
    from petdenoise.denoising.model import load_model
    from petdenoise.denoising.preprocess import estimate_noise
    from petdenoise.denoising.series import denoise_scan
    from petdenoise.denoising.volume import denoise_volume
    from petdenoise.evidence.findings import find_evidence
    from petdenoise.evidence.report import write_report
    from petdenoise.jobs.batch import denoise_path
    from petdenoise.scans import Scan, find_scans, read_scan, to_suv, write_scan

__version__: str = json.loads((CONFIGS / "metadata.json").read_bytes())["version"]
__all__ = [
    "InputError",
    "Scan",
    "denoise_path",
    "denoise_scan",
    "denoise_volume",
    "estimate_noise",
    "find_evidence",
    "find_scans",
    "load_model",
    "read_scan",
    "to_suv",
    "write_report",
    "write_scan",
]


def __getattr__(name: str) -> Any:
    """Import each name when it is first used, so that the command starts at once."""
    if name not in MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(MODULE_OF[name]), name)
