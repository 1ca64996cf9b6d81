"""Scans that are prepared once and then mapped from disk."""

import shutil
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from monai.data import PersistentDataset
from monai.data.utils import pickle_hashing
from torch.utils.serialization import config as serialization
from tqdm import tqdm


class CachedScans(PersistentDataset):
    """MONAI's disk cache, with its files mapped rather than read.

    The operating system keeps as much in memory as fits, once for all processes, and a patch reads only its
    own pages. So a cohort of any size takes the same path.

    Args:
        data: Small descriptions of the scans. They and `transform` name the cached files.
        transform: Makes a dictionary of tensors from one.
    """

    def __init__(self, data: Sequence[Any], transform: Callable[..., Any], cache_dir: Path | str) -> None:
        self._mapped: dict[int, dict[str, Any]] = {}
        with idist.one_rank_first():
            super().__init__(data, transform, Path(str(cache_dir)), hash_transform=pickle_hashing)
            for path in Path(str(cache_dir)).glob(f"*{self.transform_hash}.pt"):
                if not zipfile.is_zipfile(path):  # A killed run left it half written.
                    path.unlink()
            for index in tqdm(range(len(data)), "Preparing scans", leave=False, disable=None):
                super()._transform(index)

    def _transform(self, index: int) -> dict[str, Any]:
        if index not in self._mapped:
            with serialization.patch("load.mmap", True):
                self._mapped[index] = super()._transform(index)
        return dict(self._mapped[index])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_mapped": {}}


def tensors_only(scan: dict[str, Any]) -> dict[str, torch.Tensor]:
    """What a loader can batch."""
    return {key: torch.as_tensor(value).float() for key, value in scan.items() if not isinstance(value, str)}


def remove_cache(run_dir: Path) -> None:
    """Delete the copies of scans in a run's folder, which may then be shared. A `cache_dir` elsewhere stays."""
    idist.barrier()
    if idist.get_rank() == 0:
        shutil.rmtree(run_dir / "cache", ignore_errors=True)
