"""The amyloid status classifier of Ouyang et al. 2019 (section 3.C.1)."""

from collections.abc import Sequence

import torch
from monai.networks.nets import ResNet
from torch import Tensor, nn

from petdenoise.measures.brain import VOTING_SLICES
from petdenoise.networks.generator import as_slices


class AmyloidClassifier(nn.Module):
    """A ResNet-18 that scores each axial slice from 0 (negative) to 1 (positive).

    Args:
        widths: Channels of the four stages.
    """

    def __init__(self, *, widths: Sequence[int] = (64, 128, 256, 512)) -> None:
        super().__init__()
        self.resnet = ResNet(
            "basic",
            layers=[2, 2, 2, 2],
            block_inplanes=list(widths),
            spatial_dims=2,
            n_input_channels=1,
            conv1_t_stride=2,
            num_classes=1,
            bias_downsample=False,
        )

    def features(self, planes: Tensor) -> list[Tensor]:
        """The stem after pooling, and the end of each stage."""
        net = self.resnet
        layers = [net.maxpool(net.act(net.bn1(net.conv1(planes))))]
        for stage in (net.layer1, net.layer2, net.layer3, net.layer4):
            layers.append(stage(layers[-1]))
        return layers

    def forward(self, volumes: Tensor) -> Tensor:
        """Scores `(batch, slices)` for volumes that were divided by their positive mean."""
        return torch.sigmoid(self.resnet(as_slices(volumes)).float()).reshape(len(volumes), -1)


def middle_slices(volumes: Tensor) -> Tensor:
    """The slices that vote."""
    start = max(volumes.shape[2] - VOTING_SLICES, 0) // 2
    return volumes[:, :, start : start + VOTING_SLICES]
