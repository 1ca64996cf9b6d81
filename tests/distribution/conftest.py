import logging
import sys

import pytest
import torch
from monai.bundle import ConfigParser

from petdenoise.denoising.model_info import Domain
from petdenoise.training.saving.export import export_model


@pytest.fixture(scope="session")
def own_model(tmp_path_factory):
    """A run's folder with a small network, unlike the shipped one, that changes a scan by a few percent."""
    declaration = {"_target_": "petdenoise.networks.unet.CompactUNet", "widths": [4, 4, 4]}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = ConfigParser({"network": declaration}).get_parsed_content("network")
        torch.nn.init.normal_(network.head.weight, std=0.05)
    run = tmp_path_factory.mktemp("run")
    domain = Domain(voxel_mm=(1, 6), noise=1)
    export_model(network=network, declaration=declaration, folder=run / "models", name="own", domain=domain)
    return run


@pytest.fixture(autouse=True)
def process_as_before(monkeypatch):
    """`monai.bundle.run` sets up the process's logging, import path and error hook."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    enabled = [each for each in logging.root.manager.loggerDict.values() if not getattr(each, "disabled", True)]
    yield
    for logger in enabled:
        logger.disabled = False
