"""Low-dose PET denoising that is judged by lesions and SUV."""

import json

from petdenoise.resources import CONFIGS

__version__: str = json.loads((CONFIGS / "metadata.json").read_bytes())["version"]
