"""Breathing, the heartbeat and a patient's single move.

A motion is, for each voxel, the offset in millimetres to the place in the resting phantom that it shows.
"""

from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Volume
from petdenoise.simulation.fields import coordinates
from petdenoise.simulation.phantom import Phantom

# At the diaphragm, from breathing out to breathing in. Organs also go forward, by a share of that.
_BREATH_MM, _FORWARD = (10.0, 18.0), 0.25
# The heart's radius shrinks by up to this share, and its pull fades over this distance.
_CONTRACTION, _HEART_MM = (0.2, 0.3), 50.0
_MOVE_MM, _TURN_DEGREES = (6.0, 12.0), 2.0


def breathing(phantom: Phantom, rng: np.random.Generator, gates: int) -> list[Volume]:
    """The organs go towards the feet and back again, while the body's wall hardly moves."""
    organs = phantom.mask("lung", "liver", "spleen", "myocardium", "blood", "kidney", "bowel")
    freedom = np.minimum(1.3 * blur(organs.astype(np.float32), phantom.spacing, 50.0), 1)
    deepest = np.multiply.outer(rng.uniform(*_BREATH_MM) * np.array([1, _FORWARD, 0]), freedom).astype(np.float32)
    # Breathing rests longest when the air is out.
    return [deepest * np.float32(np.sin(np.pi * gate / gates) ** 4) for gate in range(gates)]


def heartbeat(phantom: Phantom, rng: np.random.Generator, gates: int) -> list[Volume]:
    """The heart contracts about its centre in the first two fifths of the cycle, and then fills again."""
    places = _places(phantom)
    outward = places - places[:, phantom.mask("myocardium")].mean(axis=1).reshape(3, 1, 1, 1)
    systole = outward * rng.uniform(*_CONTRACTION) * np.exp(-((np.linalg.norm(outward, axis=0) / _HEART_MM) ** 4) / 2)
    phases = np.interp(np.arange(gates) / gates, (0, 0.4, 1), (0, np.pi / 2, np.pi))
    return [(systole * np.sin(phase) ** 2).astype(np.float32) for phase in phases]


def single_move(phantom: Phantom, rng: np.random.Generator) -> Volume:
    """A shift in any direction, and a slight turn."""
    direction, places = rng.normal(size=3), _places(phantom)
    shift = rng.uniform(*_MOVE_MM) * direction / np.linalg.norm(direction)
    turn = Rotation.from_rotvec(rng.normal(0, _TURN_DEGREES / np.sqrt(3), 3), degrees=True).as_matrix()
    return np.asarray(np.tensordot(turn - np.eye(3), places, 1) + shift.reshape(3, 1, 1, 1), np.float32)


def moved(phantom: Phantom, offsets: Volume) -> Phantom:
    """The phantom with its CT and labels moved too, so attenuation is always corrected rightly."""
    at = np.indices(phantom.activity.shape, np.float32) + offsets / np.reshape(phantom.spacing, (3, 1, 1, 1))
    orders = {"activity": 1, "ct": 1, "regions": 0, "lesions": 0}
    volumes = {
        name: ndimage.map_coordinates(getattr(phantom, name), at, order=order, mode="nearest")
        for name, order in orders.items()
    }
    return replace(phantom, **volumes)


def _places(phantom: Phantom) -> Volume:
    return np.stack(np.broadcast_arrays(*coordinates(phantom.activity.shape, phantom.spacing)))
