import itertools
from contextlib import ExitStack
from socketserver import BaseServer

import pydicom
import pytest
from pynetdicom.transport import AssociationServer

from node.harness import Archive, free_port, wait_for, write_series
from petdenoise.node import delivery, outbox, processing, service
from petdenoise.node.settings import load_settings


class Node:
    """A node in this process. Unless told otherwise, only a declared count ends a series."""

    def __init__(self, folder, archive):
        self.folder, self.port, self._running = folder, free_port(), ExitStack()
        self._options = {"spool": folder, "port": self.port, "forward": archive.address, "model": "identity"}

    def start(self, config=None, **options):
        self.stop()
        options = self._options | {"quiet_seconds": 3600, "min_free_gb": 0} | options
        options = {name: value for name, value in options.items() if value is not None}
        texts = {name: [*map(str, value)] if isinstance(value, list) else str(value) for name, value in options.items()}
        settings = load_settings(config, texts)
        self.spool = self._running.enter_context(service.running(settings))

    def stop(self):
        self._running.close()

    def reaches(self, *states, reason="", settled=True):
        """Wait for series in just these states, whose originals are `settled`, and return the last to change."""

        def reached():
            found = self.spool.series()
            matches = sorted(each.state for each in found) == sorted(states) and reason in found[-1].reason
            is_settled = not any(each.is_owed and each.state != "sending" for each in found) or not settled
            return matches and is_settled and found[-1]

        return wait_for(reached)


@pytest.fixture(autouse=True)
def servers_that_stop_at_once(monkeypatch):
    """A server looks twice a second whether it must stop. At every 60th look, pynetdicom's collects all garbage."""
    monkeypatch.setattr(BaseServer.serve_forever, "__defaults__", (0.02,))
    monkeypatch.setattr(AssociationServer, "service_actions", lambda _: None)


@pytest.fixture
def archive():
    archive = Archive()
    archive.start()
    yield archive
    archive.stop()


@pytest.fixture
def second():
    archive = Archive("SECOND")
    archive.start()
    yield archive
    archive.stop()


@pytest.fixture
def unchanging(monkeypatch):
    """The name of a model that changes nothing, and is not taken for a test."""
    load = processing.load_model
    monkeypatch.setattr(
        processing, "load_model", lambda name, device: load(name.replace("stand-in", "identity"), device)
    )
    return "stand-in"


@pytest.fixture
def node(tmp_path, archive, monkeypatch):
    monkeypatch.setattr(processing, "SETTLE_S", 0.1)
    monkeypatch.setattr(processing, "SETTLE_UNRELEASED_S", 0.5)
    monkeypatch.setattr(delivery, "SHORTEST_PAUSE_S", 0.1)
    monkeypatch.setattr(outbox, "GATHER_S", 0.1)
    monkeypatch.setattr(service, "_IDLE_S", 0.05)
    node = Node(tmp_path / "spool", archive)
    yield node
    node.stop()


@pytest.fixture
def series(tmp_path):
    """`series()` gives the data sets of a new series."""
    numbers = itertools.count(1)

    def make(**options):
        number = next(numbers)
        paths = write_series(tmp_path / f"series-{number}", series_number=number, **options)
        return [pydicom.dcmread(path) for path in paths]

    return make
