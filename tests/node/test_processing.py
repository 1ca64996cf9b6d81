import json
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from node.harness import audit_events, send, values, wait_for
from petdenoise.cli import main
from petdenoise.denoising.model import IDENTITY
from petdenoise.errors import InputError
from petdenoise.node import outputs, processing
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool


@pytest.fixture
def models(monkeypatch):
    """Stand-in networks by name: `models["name"] = predict`. `models["loaded"]` lists each load."""
    known = {"identity": IDENTITY.predict, "loaded": []}

    def load(name, device):
        known["loaded"].append(name)
        return replace(IDENTITY, sha256=f"hash of {name}", predict=lambda *inputs: known[name](*inputs))

    monkeypatch.setattr(processing, "load_model", load)
    return known


def test_rules_choose_the_model_and_strength(node, archive, series, models, tmp_path):
    models["brighter"] = lambda tile, spacing: tile[0] * 1.04
    config = tmp_path / "node.yaml"
    config.write_text("""
        model: identity
        rules:
          - {description: preview, skip: true}
          - {tracer: [florbetaben, flutemetamol], description: brain, model: brighter}
          - {tracer: florbetaben, model: brighter, strength: 0.5}
    """)
    node.start(config, model=None)
    cases = [("Florbetaben", "BRAIN", 1.04), ("F-18 florbetaben", "Body", 1.02), ("FDG", "Brain", 1.0)]
    for count, (tracer, description, gain) in enumerate(cases, start=1):
        images = series(tracer=tracer, description=description)
        send(node.port, images)
        node.reaches(*["done"] * count)
        assert np.mean(values(archive.images[-1]) / values(images[-1])) == pytest.approx(gain, abs=1e-3)
    send(node.port, series(tracer="Florbetaben", description="Brain preview"))
    node.reaches("done", "done", "done", "skipped", reason="a rule")
    assert models["loaded"] == ["identity", "brighter"]


def test_grain_comes_from_the_rule_the_settings_or_the_model(node, series, tmp_path):
    config = tmp_path / "node.yaml"
    for count, (top, tracer, grain) in enumerate([("", "FDG", 0), ("grain: 0.2", "FDG", 0.2), ("", "PSMA", 0.6)], 1):
        config.write_text(f"{top}\nrules: [{{tracer: psma, grain: 0.6}}]")
        node.start(config)
        send(node.port, series(tracer=tracer))
        node.reaches(*["done"] * count)
        assert audit_events(node.folder, "denoised")[-1]["record"]["settings"] == {"strength": 1, "grain": grain}


def test_stopping_breaks_off_denoising_and_the_next_start_takes_it_up(node, archive, series, monkeypatch):
    def endless(*arguments, progress, **options):
        wait_for(lambda: progress(0.5))

    with monkeypatch.context() as patch:
        patch.setattr(processing, "denoise_scan", endless)
        node.start()
        send(node.port, series())
        node.reaches("denoising")
        node.stop()
    node.start()
    assert node.reaches("done").starts == 1
    assert archive.sizes() == [6]


def test_receiving_goes_on_during_denoising(node, archive, series, models):
    allowed = threading.Event()
    models["slow"] = lambda tile, spacing: allowed.wait(180) and tile[0].copy()
    node.start(model="slow")
    send(node.port, series())
    node.reaches("denoising")
    assert send(node.port, series()) == [0] * 6
    node.reaches("denoising", "waiting")
    allowed.set()
    node.reaches("done", "done")


def test_a_failed_series_is_kept_shown_and_retried(node, archive, series, models, capsys):
    models["changing"] = lambda tile, spacing: tile[0] * 2
    node.start(model="changing", keep_hours=0)
    images = series()
    send(node.port, images)
    failed = node.reaches("failed")
    assert main(["serve", "--spool", str(node.folder), "--status"]) == 0
    shown = capsys.readouterr().out
    assert all(text in shown for text in (images[0].SeriesInstanceUID, "6/6", "total activity changed", "1 failed"))
    assert len([*node.spool.received(failed).iterdir()]) == 6
    assert not archive.images

    models["changing"] = IDENTITY.predict
    assert main(["serve", "--spool", str(node.folder), "--retry"]) == 0
    wait_for(lambda: audit_events(node.folder, "deleted"))
    assert archive.sizes() == [6]
    assert not [*(node.folder / "series").iterdir()]


def test_an_unforeseen_error_fails_one_series_without_quoting_it(node, series, models):
    models["faulty"] = lambda tile, spacing: {}["Secret"]
    node.start(model="faulty")
    send(node.port, series())
    assert "Secret" not in node.reaches("failed", reason="KeyError").reason
    models["faulty"] = IDENTITY.predict
    send(node.port, series())
    node.reaches("failed", "done")


def test_a_result_that_cannot_be_written_yet_is_tried_again(node, archive, series, monkeypatch):
    def no_space(scan, path):
        raise OSError(28, "No space left on device")

    node.start()
    with monkeypatch.context() as patch:
        patch.setattr(outputs, "write_scan", no_space)
        send(node.port, series())
        node.reaches("denoising", reason="No space left")
    node.reaches("done")
    assert archive.sizes() == [6]


def test_a_series_that_the_node_died_on_lets_others_pass(node, series, monkeypatch):
    class Death(BaseException):
        pass

    def die(*arguments, **options):
        raise Death

    node.start()
    send(node.port, series()[:1])
    node.stop()
    with closing(Spool(node.folder)) as spool, monkeypatch.context() as patch:
        spool.update(*spool.series(), state="denoising", starts=processing.MAX_STARTS - 1)
        patch.setattr(processing, "FileReader", die)
        with pytest.raises(Death):
            processing.Processor(Settings(spool=node.folder, model="identity"), spool).process_next()
    node.start()
    send(node.port, series())
    node.reaches("denoising", "done")


def test_a_series_that_keeps_killing_the_node_is_set_aside(node, series):
    node.start()
    send(node.port, series()[:1])
    node.spool.update(node.reaches("waiting"), state="denoising", starts=processing.MAX_STARTS)
    node.reaches("failed", reason="the node died")


def test_the_audit_log_follows_a_series(node, archive, series):
    node.start()
    images = series()
    send(node.port, images)
    node.reaches("done")
    node.stop()
    events = {entry["event"]: entry for entry in audit_events(node.folder)}
    assert [*events] == ["started", "receiving", "denoised", "delivered", "stopped"]
    assert events["receiving"]["sender"] == "SCANNER@127.0.0.1"
    assert events["denoised"]["record"]["model"]["sha256"] == IDENTITY.sha256
    assert events["denoised"]["record"]["checks"]["total_change"] == pytest.approx(0, abs=1e-6)
    assert events["delivered"]["series"] == images[0].SeriesInstanceUID
    assert events["delivered"]["result"] == archive.images[0].SeriesInstanceUID


def test_a_delivered_series_can_be_sent_again_with_the_same_uids_or_discarded(node, archive, series, capsys):
    node.start()
    send(node.port, series())
    command = ["serve", "--spool", str(node.folder)]
    uid = node.reaches("done").uid
    assert main([*command, "--retry", uid]) == 0
    node.reaches("done")
    instances = [image.SOPInstanceUID for image in archive.images]
    assert instances[:6] == instances[6:]

    assert main([*command, "--discard", uid]) == 0
    assert main([*command, "--discard", uid]) == 1
    capsys.readouterr()
    assert main([*command, "--status", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == []
    assert not [*node.folder.rglob("*.dcm")]


def test_only_a_spool_of_a_known_format_is_opened(tmp_path):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match="holds other files"):
        Spool(tmp_path, create=True)
    with pytest.raises(InputError, match="is not a spool"):
        Spool(tmp_path)
    with closing(sqlite3.connect(tmp_path / "queue.sqlite")) as queue:
        queue.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer petdenoise"):
        Spool(tmp_path)
