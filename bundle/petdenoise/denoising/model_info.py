"""`model.json`: what the denoiser must know about a model without loading PyTorch."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from petdenoise.errors import plural
from petdenoise.migration import migrated
from petdenoise.validation import read_stored

FORMAT = 4

Count = Annotated[int, msgspec.Meta(ge=1)]
Length = Annotated[int, msgspec.Meta(ge=0)]


@dataclass(frozen=True, kw_only=True)
class Tiling:
    """How a network may be given part of a volume. Triples are (slices, rows, columns).

    Attributes:
        multiple: A tile's size and position are multiples of this.
        halo: Context that the network needs on each side of the voxels that are kept.
        voxels: The largest tile, which bounds memory.
        least: The smallest size that the network takes. A smaller tile is mirrored up to it.
        window: The only size that the network is given, if its result depends on the size or on distant voxels,
            as with instance normalisation. The body is then covered by windows that overlap by half and are blended.
    """

    multiple: tuple[Count, Count, Count]
    halo: tuple[Length, Length, Length]
    voxels: Count
    least: tuple[Count, Count, Count] = (1, 1, 1)
    window: tuple[Count, Count, Count] | None = None

    def fitted(self, shape: ArrayLike) -> NDArray[np.int_]:
        """The smallest size from `shape` up that is at least `least`, and a multiple of `multiple`."""
        return np.asarray(-(-np.maximum(shape, self.least) // self.multiple) * self.multiple)


@dataclass(frozen=True, kw_only=True)
class Domain:
    """The scans that a model was trained for.

    Attributes:
        anatomy: `brain` if the model has seen only heads.
        voxel_mm: Smallest and largest voxel edge.
        noise: The highest typical noise of a voxel, as a share of the uptake.
        nuclides: Those that it was tested on, such as `F18`. None stands for all.
        youngest_years: The lowest age that it was tested on.
    """

    anatomy: Literal["any", "brain"] = "any"
    voxel_mm: tuple[float, float]
    noise: Annotated[float, msgspec.Meta(ge=0)]
    nuclides: tuple[str, ...] | None = ("F18",)
    youngest_years: Annotated[float, msgspec.Meta(ge=0)] = 18.0


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What a model was made from. It names no patient and no path.

    Attributes:
        parent, parent_sha256: The name and the weights' hash of the model that it was fine-tuned from, if any.
        patients, scans: Those that it was trained on, without those of validation. Random objects are no patients.
        simulated: The run simulated its scans, and was given none.
    """

    parent: str | None
    parent_sha256: str | None
    patients: Length | None
    scans: Length
    simulated: bool

    def __str__(self) -> str:
        start = "trained from random weights"
        if self.parent_sha256:
            start = f"fine-tuned from the model {self.parent} (SHA-256 {self.parent_sha256[:16]})"
        scans = plural(self.scans, "simulated scan" if self.simulated else "scan")
        patients = f" of {plural(self.patients, 'patient')}" if self.patients else ""
        return f"It was {start}, on {scans}{patients}."


@dataclass(frozen=True, kw_only=True)
class Description:
    """The file beside `model.pt` and `model.onnx`.

    Attributes:
        name: A short name for summaries and DICOM headers.
        network: The generator as a MONAI config: `_target_` and its arguments.
        channels: The network's input channels, `pet` first.
        coarse_pass: The model knows coarser voxels too, so a fine grid gets the second pass of `denoising.coarse`.
        bfloat16: The model has been measured with its inner layers in bfloat16, so large scans may use that.
        grain: How much of the removed noise is put back, unless the user asks for another.
        masked: The network takes voxels of exactly zero as not measured, so masks and padding need no filling.
        takes_noise: The network is given the scan's noise map.
        sampled: The network gives a random sample, from white noise that it takes as a last channel.
        adapter: None for one of petdenoise's networks. For any other, the options of `networks.adapter.Adapter`.
        origin: None if it is not known.
    """

    name: str
    network: dict[str, Any] | str
    tiling: Tiling
    domain: Domain
    channels: list[str] = field(default_factory=lambda: ["pet"])
    coarse_pass: bool = False
    bfloat16: bool = False
    grain: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    masked: bool = False
    takes_noise: bool = False
    sampled: bool = False
    adapter: dict[str, Any] | None = None
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if self.takes_noise and not self.masked:
            raise ValueError("a network that takes the noise map must be masked")
        if self.sampled and self.coarse_pass:
            raise ValueError("a network that samples can have no coarse pass")

    @property
    def generator(self) -> dict[str, Any] | str:
        """The config of the network with its adapter, if it needs one."""
        if self.adapter is None:
            return self.network
        wrapped = {"network": self.network, "tiling": asdict(self.tiling), **self.adapter}
        return {"_target_": "petdenoise.Adapter", **wrapped}

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        return read_stored(path, cls, FORMAT, "Correct it, or export the model again", migrated)
