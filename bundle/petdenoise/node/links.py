"""What a courier needs of a way to send images."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from petdenoise.node.entries import Series
from petdenoise.node.parcels import Parcel

Store = Callable[[Path], int]
"""Sends one file, and returns the destination's status as C-STORE gives it."""


class NotStoredError(ConnectionError):
    """The destination surely has not stored the image. After other trouble, it may have."""


class RefusalError(NotStoredError):
    """The destination has answered, and does not want this. Only evidence is given up for that."""


class Link(Protocol):
    """Trouble is a `ConnectionError`, whose words follow the destination's name and may be shown anywhere."""

    def opened(self, first: Parcel) -> AbstractContextManager[Store]:
        """For files of this one's part, class and syntax."""

    def held_of(self, series: Series) -> set[str]:
        """The UIDs of the images that the destination says it has; none if it cannot be asked."""

    def hang_up(self) -> None:
        """End the attempt that another thread is making, if that can be done."""
