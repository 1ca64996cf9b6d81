"""Starting a `NoiseAwareUNet` from what a `CompactUNet` or a `GatedUNet` has learnt.

Those have no biases, so their features scale with the image. Dividing the features by the noise and multiplying the
detail by it then changes nothing, and the same weights serve. The gate has no counterpart: training replaces it.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from petdenoise.networks.noise_aware import NoiseAwareUNet

_STAGES = {"halves": "", "quarters": "coarser.", "eighths": "coarser.coarser."}


def carried_over(old: Mapping[str, Tensor], network: NoiseAwareUNet) -> dict[str, Tensor]:
    """Weights for `network`. What `old` has nothing for starts without effect."""
    new = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    for name in new:
        stage, _, layer = name.partition(".")
        if name.endswith("in_plane.bias") and stage in _STAGES:
            new[name].zero_()
        elif layer.startswith(("before", "after")) and stage in _STAGES:
            new[name] = old[_STAGES[stage] + layer]
    for stage in ("quarters", "eighths"):
        new[f"to_{stage}.weight"], new[f"from_{stage}.weight"] = (
            old[f"{_STAGES[stage]}{way}.weight"] for way in ("down", "up")
        )
        for gain in ("gain_in", "gain_out"):
            new[f"{stage}.{gain}.weight"][:, :3, 0, 0, 0] = old[f"{_STAGES[stage]}{gain}.linear.weight"]
    new["stem.weight"], new["rim.weight"] = old["stem"][:, :1], torch.zeros_like(new["rim.weight"])
    if old["stem"].shape[1] > 1:  # They were not divided by the noise, so their scale has to be learnt again.
        new["further.weight"] = old["stem"][:, 1:]
    # A voxel of the new head's cube lies at the opposite corner of the old cube that it is taken from.
    new["head.weight"].zero_()
    head = new["head.weight"].flatten(2).unflatten(0, (2, 8)).diagonal(dim1=1, dim2=3)
    head[0], head[1] = old["head.weight"].flatten(1).flip(1), 2 * old["gate.weight"].reshape(-1, 1)
    return new
