"""The steps of the running inference config: whether they can be honoured, and how they differ from the command's."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from monai import transforms
from monai.bundle import ConfigParser

from petdenoise.denoising.record import Record
from petdenoise.errors import InputError
from petdenoise.training.run.settings import running_config
from petdenoise.workflows.inferer import ScanInferer
from petdenoise.workflows.monai_label import AnswerLabeld
from petdenoise.workflows.network import Denoiser, network_definition, network_settings
from petdenoise.workflows.transforms import ReadScand, RestoreGridd, SaveScand

Step = Callable[..., Any]

# These change no voxel, so they may also follow `SaveScand`.
_PASSIVE = (AnswerLabeld, transforms.DeleteItemsd, transforms.SaveImaged, transforms.DataStatsd)
# These have their own place in the record, or say only where the work is done.
_NOT_STEPS = {"inferer", "model", "trust_code", "device", "bundle_root", "dataset_dir", "output_dir"}


def describe_pipeline(
    *, preprocessing: Step, inferer: object, network: object, postprocessing: Step, trained: object, is_own: bool
) -> Record | None:
    """The steps that a user has added or changed, for the record; None if the config does what the command does.

    Args:
        trained: What `trained_network` gave.
        is_own: The model is the bundle's, so `network_def` builds its network.
    """
    before, after = (transforms.Compose(steps).flatten().transforms for steps in (preprocessing, postprocessing))
    if not isinstance(inferer, ScanInferer):
        raise InputError("inferer", "is not ScanInferer", "Keep it: it tiles a scan of any size, and checks it")
    if not before or not isinstance(before[0], ReadScand):
        raise InputError("preprocessing", "does not start with ReadScand", "Keep it: the result is written from it")
    active = [step for step in after if not isinstance(step, _PASSIVE)]
    if [step for step in active if isinstance(step, SaveScand)] != active[-1:] or not active:
        raise InputError("postprocessing", "does not end with one SaveScand", "Put your steps before RestoreGridd")
    added = [step for step in (*before[1:], *active[:-1]) if not isinstance(step, (RestoreGridd, *_PASSIVE))]
    for step in added:
        if isinstance(step, transforms.Randomizable | transforms.GridDistortiond | transforms.MultiSampleTrait):
            cause = "is random, warps the image or splits it, so its result cannot be put back"
            raise InputError(type(step).__name__, cause, "Take it out of the inference config")

    model, parser = inferer.model.description, running_config()
    if isinstance(trained, Denoiser) and network_settings(trained.description) != network_settings(model):
        remedy = "Give it the same tiling, masked, coarse_pass, grain and channels. --grain sets the grain of a run"
        raise InputError("network_def", "differs from models/model.json", remedy)
    names, ids = [type(step).__name__ for step in added], {"dataset::transform", "evaluator::postprocessing"}
    is_rebuilt = is_own and parser.get("network_def::generator") != network_definition(model)["generator"]
    if is_rebuilt or network is not trained:
        names.append("network")
        ids |= {"network_def", "network", "evaluator::network"}
    if added and inferer.model.samples > 1:
        raise InputError("samples", "gives a spread that added steps would not fit", "Set it to 1, or take them out")
    return {"steps": names, "sha256": _hash(parser, ids)} if names else None


def _hash(parser: ConfigParser, ids: set[str]) -> str:
    """Of these entries as they are written, and of all that they refer to."""
    text = json.dumps({name: parser.get(name) for name in ids}, sort_keys=True, default=repr)
    further = set(re.findall(r"@(\w+)", text)) - ids - _NOT_STEPS
    return _hash(parser, ids | further) if further else hashlib.sha256(text.encode()).hexdigest()
