import json

import numpy as np
import pytest
from monai.data import MetaTensor

from petdenoise import Scan
from petdenoise.denoising.series import denoise_scan
from petdenoise.evaluation.safety.extremes import spot
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.workflows.monai_label import AnswerLabeld
from petdenoise.workflows.tensors import as_image
from petdenoise.workflows.transforms import Origin


@pytest.mark.parametrize("wanted", [None, "float32", "uint8", "uint16"])
def test_a_plug_in_gets_the_foci_and_any_client_is_told_of_a_scan_out_of_range(wanted):
    voxels = np.random.default_rng(0).normal(100, 5, (16, 30, 40)).astype(np.float32)
    scan = Scan(voxels, axial_affine((3.0, 3.0, 3.0)))
    denoised = denoise_scan(scan, "identity")
    denoised.scan.voxels[...] += 200 * spot(voxels.shape, (3.0, 3.0, 3.0), (5, 10, 25), 9.0)
    denoised.out_of_range.append("noise of 300%")
    pred = MetaTensor(as_image(denoised.scan.frames), meta={"origin": Origin(scan, denoised=denoised)})

    item = AnswerLabeld("pred")({"pred": pred, "image_path": "scan.nii.gz", "result_dtype": wanted})
    answer = json.loads(json.dumps(item["result"], allow_nan=False))
    assert answer["warning"] == "OUT OF THE MODEL'S RANGE: noise of 300%"
    assert [(focus["verdict"], focus["slice"]) for focus in answer["foci"]] == [("weak support", 6)]
    original, result = answer["measurements"][:2]
    assert original["peak_low"] < original["peak"] < original["peak_high"] and result["image"] == "denoised"
    assert any("more conspicuous" in each for each in answer["findings"])
    if wanted in (None, "float32"):
        assert item["pred"] is pred and "result_dtype" not in item
    else:
        assert item["result_dtype"] == wanted and item["pred"].unique().tolist() == [0, 1]
        assert np.argwhere(item["pred"].array[0]).mean(axis=0) == pytest.approx((25, 10, 5), abs=0.3)
