"""Scans that are prepared once and then mapped from disk."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from monai.data import PersistentDataset
from monai.transforms import Transform
from torch import Tensor
from torch.utils.data import DataLoader
from torch.utils.serialization import config as serialization
from tqdm import tqdm


class _Make(Transform):
    def __init__(self, makers: Mapping[str, Callable[[], dict[str, Tensor]]]) -> None:
        self.makers = makers

    def __call__(self, data: str) -> dict[str, Tensor]:
        return self.makers[data]()


class CachedScans(PersistentDataset):
    """MONAI's disk cache, with its files mapped rather than read.

    The operating system keeps as much in memory as fits, once for all processes, and a patch reads only its
    own pages. So a cohort of any size takes the same path.

    Args:
        makers: A function that makes each scan's tensors, under a key that changes whenever they would.
        workers: Further processes that make the scans.
    """

    def __init__(
        self, makers: Mapping[str, Callable[[], dict[str, Tensor]]], cache_dir: Path, workers: int = 0
    ) -> None:
        self._mapped: dict[int, dict[str, Any]] = {}
        with idist.one_rank_first():
            super().__init__(list(makers), _Make(makers), cache_dir)
            paths = [cache_dir / f"{self.hash_func(key).decode()}.pt" for key in makers]
            # Absent, or half written by a run that was killed.
            wanted: Any = [(index, path) for index, path in enumerate(paths) if not zipfile.is_zipfile(path)]
            # Its own generator leaves the run's random state the same, however many scans there are to make.
            made = DataLoader(wanted, None, num_workers=workers, collate_fn=self._make, generator=torch.Generator())
            for _ in tqdm(made, "Preparing scans", leave=False, disable=None):
                pass

    def _make(self, wanted: Any) -> None:
        index, path = wanted
        path.unlink(missing_ok=True)
        super()._transform(index)

    def _transform(self, index: int) -> dict[str, Any]:
        if index not in self._mapped:
            with serialization.patch("load.mmap", True):  # type: ignore[attr-defined]
                self._mapped[index] = super()._transform(index)
        return dict(self._mapped[index])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_mapped": {}}


def tensors_only(scan: dict[str, Any]) -> dict[str, Tensor]:
    """What a loader can batch."""
    return {key: torch.as_tensor(value).float() for key, value in scan.items() if not isinstance(value, str)}
