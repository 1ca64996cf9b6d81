"""A CT that covers only a part of the PET."""

from dataclasses import replace

import numpy as np
import pytest

from petdenoise.cohorts.sources import find_paired_cases
from petdenoise.denoising.model import IDENTITY
from petdenoise.denoising.series import further_channels
from petdenoise.errors import InputError
from petdenoise.scans import Scan, read_scan
from petdenoise.training.loading import Sample
from training.toys import AFFINE, SHAPE, pair, write


def test_it_is_air_beyond_its_end_in_training_and_in_denoising(tmp_path):
    short, channels = np.full((10, *SHAPE[1:]), 40, np.float32), ("pet", "ct", "t1")
    for kind, voxels in zip(("low", "full", "ct", "t1"), (*pair(0), short, short), strict=True):
        write(tmp_path / kind / "p1.nii", voxels)
    (case,) = find_paired_cases(tmp_path, [])
    low, _, trained = Sample(case=case, channels=channels, dose=None).read()
    model = replace(IDENTITY, description=replace(IDENTITY.description, channels=list(channels)))
    extras = {kind: read_scan(case.images[kind]) for kind in channels[1:]}
    for ct, mr in (trained, further_channels(low, model, extras)):
        assert (ct[:, 0, 0].tolist(), mr[:, 0, 0].tolist()) == ([40] * 10 + [-1000] * 6, [40] * 10 + [0] * 6)
    elsewhere = AFFINE.copy()
    elsewhere[:3, 3] += 1000
    with pytest.raises(InputError, match="overlaps the PET"):
        further_channels(low, model, extras | {"ct": Scan(short, elsewhere)})
