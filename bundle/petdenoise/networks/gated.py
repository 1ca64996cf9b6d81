"""The generator of models that were trained with release 0.2.1 or 0.3.0."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.networks.unet import CompactUNet, balanced, edge_filters, local_mean, padded, signed_root


class Gate(nn.Module):
    """The share of a possible focus that is shown, from its log odds. Training does not depend on these settings.

    Attributes:
        shown_odds: A focus is shown from about here up. Lower odds find more lesions, and invent more.
        steepness: Of that step, for each unit of log odds.
        own_share: A network draws a focus a little too faint, so this share of what is shown is the input itself.
    """

    def __init__(self) -> None:
        super().__init__()
        self.shown_odds, self.steepness, self.own_share = 1.45, 5.0, 0.9

    def forward(self, odds: Tensor) -> Tensor:
        return torch.sigmoid(self.steepness * (odds - self.shown_odds))


class Detector(nn.Module):
    """Log odds from features. Features grow with the image's values and odds must not, so they are a ratio."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Conv3d(width, width, 1, bias=False)
        self.signal = nn.Parameter(torch.zeros(1, width, 1, 1, 1))
        self.noise = nn.Parameter(torch.full((1, width, 1, 1, 1), width**-0.5))

    def forward(self, features: Tensor) -> Tensor:
        hidden = functional.relu(self.hidden(features), inplace=True)
        both = functional.conv3d(hidden, torch.cat([self.signal, self.noise.abs()])).float()
        return 12 * both[:, :1] / (both[:, 1:] + 1e-20) - 4


class GatedUNet(CompactUNet):
    """A `CompactUNet` that decides whether a focus is there apart from how it would look.

    One image that has to be right on average shows every clump of noise in part, as it might be a lesion. This
    network has three outputs for each cube of 2 × 2 × 2 voxels: the image if no focus is there, what a focus
    would add, and the log odds of one. A steep function of the odds, the gate, decides how much is added.

    A voxel of exactly zero counts as not measured, as in padding or outside a mask. It stays zero, and its
    neighbours are denoised as if the image went on.

    Args:
        in_channels: PET, then any others.
        widths: Channels at the three resolutions.
        blocks: For each resolution, the residual blocks on the way down and on the way up.
    """

    masked = True

    def __init__(
        self,
        in_channels: int = 1,
        widths: tuple[int, int, int] = (32, 64, 96),
        blocks: tuple[tuple[int, int], tuple[int, int], tuple[int, int]] = ((1, 1), (2, 2), (2, 1)),
    ) -> None:
        super().__init__(in_channels, widths, blocks)
        width = widths[0]
        self.edge = nn.Parameter(torch.zeros(width, 1, 4, 4, 4))
        self.focus_head, self.focus_gate = (nn.Conv3d(width, count, 1, bias=False) for count in (8, 1))
        self.detector, self.showing = Detector(width), Gate()
        nn.init.zeros_(self.focus_head.weight)
        nn.init.zeros_(self.focus_gate.weight)

    def forward(self, image: Tensor, spacing: Tensor | None = None) -> Tensor:
        """See `Generator`. Without `spacing`, voxels count as 2.5 mm."""
        features, level = self._encode(image, spacing)
        pet, shown = image[:, :1], self.showing(self.detector(features))
        return balanced(self._decode(pet, features, level, _widened(shown), self.showing.own_share * shown), pet)

    def _encode(self, image: Tensor, spacing: Tensor | None) -> tuple[Tensor, Tensor]:
        pet, filters = image[:, :1], edge_filters(self.stem)
        missing = (pet == 0).to(pet.dtype)
        level = signed_root(local_mean(pet) / (1.000001 - local_mean(missing)))
        filtered = functional.conv3d(padded(signed_root(image)), filters, stride=2)
        # The filters see missing voxels at the level of those around them, and `edge` tells where they are.
        filling = functional.conv3d(padded(missing), filters[:, :1] + 0.1 * self.edge, stride=2)
        return self._features(filtered + filling * level.to(filling.dtype), spacing), level

    def _decode(self, pet: Tensor, features: Tensor, level: Tensor, shown: Tensor, own: Tensor) -> Tensor:
        detail = self._detail(features) + 0.15 * shown * self.focus_head(features).float()
        opening = self.gate(features).float() + shown * self.focus_gate(features).float()
        return self._image(pet, level, detail, opening, own) * (pet != 0)


def _widened(shares: Tensor) -> Tensor:
    """By one cube, so that a focus is shown with its flanks."""
    return functional.max_pool3d(shares, 3, stride=1, padding=1)
