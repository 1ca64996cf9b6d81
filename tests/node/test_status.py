"""The status, its page, the health check, the metrics and the trends."""

import base64
import http.client
import json
import os
import shlex
import ssl
import subprocess
from contextlib import closing

import numpy as np
import pytest
from bs4 import BeautifulSoup
from prometheus_client.parser import text_string_to_metric_families

from node.harness import LOOPBACK, certificate, changed, free_port, send, wait_for
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.node import service
from petdenoise.node.drift import trends
from petdenoise.node.entries import ScannerReading
from petdenoise.node.settings import load_settings

MARKUP = "<script>document.title='x'</script><b id=bold>\"Fast\""
CHROMIUM = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)


def ask(port, path, method="GET", tls=None, **headers):
    connection = http.client.HTTPSConnection(LOOPBACK, port, context=tls) if tls else None
    with closing(connection or http.client.HTTPConnection(LOOPBACK, port)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def readings(noises, scanner="PET1", protocols=None, start=0.0):
    return [
        ScannerReading(
            f"{scanner} {number}", start + number, scanner, protocols[number] if protocols else "", 1, noise, 1, 1
        )
        for number, noise in enumerate(noises)
    ]


@pytest.fixture
def busy(node, series, tmp_path):
    """The status port of a node that holds a delivered, a marked and a failed series."""
    (tmp_path / "node.yaml").write_text("rules: [{description: preview, skip: true}, {description: fast}]")
    node.start(tmp_path / "node.yaml", status_port=(port := free_port()), quiet_seconds=0.5)
    facts = {"AccessionNumber": "ACC4711", "StationName": "PET<i>1", "PatientID": "MRN0815"}
    send(node.port, changed(series(description=MARKUP), **facts))
    node.reaches("done")
    send(node.port, changed(series(description="No\x1b[2J count"), NumberOfSlices=None, **facts))
    node.reaches("done", "done")
    send(node.port, changed(series(), **facts)[:-1])
    node.reaches("done", "done", "failed")
    return port


def test_the_status_tells_series_apart_and_logs_and_metrics_do_not(busy, node, capsys):
    assert main(["serve", "--spool", str(node.folder), "--status", "--json"]) == 0
    first, second, _ = json.loads(capsys.readouterr().out)
    facts = [first[key] for key in ("state", "description", "sender", "accession", "rule", "model", "marks")]
    assert facts == ["done", MARKUP, f"SCANNER@{LOOPBACK}", "ACC4711", 2, "identity", []]
    assert second["state"] == "marked" and second["marks"][0].startswith("may be incomplete")
    assert main(["serve", "--spool", str(node.folder), "--status"]) == 0
    text = capsys.readouterr().out
    assert "1 done, 1 marked" in text and "accession ACC4711, from SCANNER" in text and "\x1b" not in text

    metrics, log = ask(busy, "/metrics")[1], (node.folder / "audit.jsonl").read_text()
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert [values["petdenoise_series", state] for state in ("done", "marked", "failed", "sending")] == [1, 1, 1, 0]
    assert values["petdenoise_events_total", "delivered"] == 2
    (noise,) = (value for key, value in values.items() if key[0].endswith("median") and "noise" in key)
    assert noise == pytest.approx(0.1, abs=0.03)
    assert not any(word in metrics + log for word in ("ACC4711", "Fast", "Secret", "MRN0815"))
    assert not any(word in text + ask(busy, "/")[1] for word in ("Secret", "MRN0815"))


def test_chromium_shows_failures_and_drift_and_header_text_as_text(busy, node, program, tmp_path, fits):
    for reading in readings([0.1] * 10 + [0.2] * 5, start=node.spool.readings()[0].time - 100):
        node.spool.add_reading(reading)
    command = [program("chromium"), *CHROMIUM.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)  # As root it does not start otherwise.
    shown = subprocess.run([*command, f"http://{LOOPBACK}:{busy}/"], capture_output=True, check=True, timeout=120)
    page = BeautifulSoup(shown.stdout, "html.parser")
    assert page.title.text == "Node PETDENOISE" and not page.select("script, #bold, i")
    for words in (MARKUP, "PET<i>1", "5 of 6 images came", "Drift on PET1. Noise before denoising changed by +100.0%"):
        assert words in page.text
    assert "No approvals" in page.text and "The original was forwarded unchanged to ARCHIVE@" in page.text
    assert len(page.select("svg")[0].select("circle")) == 15
    fits(f"http://{LOOPBACK}:{busy}/")


def test_the_page_changes_nothing_and_answers_only_to_a_loopback_name(node):
    node.start(status_port=(port := free_port()))
    assert "All is well" in ask(port, "/", Host=f"localhost:{port}")[1]
    assert [ask(port, "/", method)[0] for method in ("HEAD", "POST", "DELETE")] == [200, 501, 501]
    assert ask(port, "/queue.sqlite")[0] == 404
    assert ask(port, "/", Host="pages.example")[0] == 403


def test_the_health_check_fails_with_a_full_disk_or_a_job_that_keeps_failing(node, monkeypatch):
    monkeypatch.setattr(service, "_AFTER_FAULT_S", 0.05)
    node.start(status_port=(port := free_port()), min_free_gb=1e9)
    assert ask(port, "/health") == (503, "the spool's disk is nearly full, so images are refused")
    node.start(status_port=port)
    with monkeypatch.context() as broken:
        broken.setattr(service, "_delete_expired", lambda *_: 1 / 0)
        wait_for(lambda: "deletion fails with ZeroDivisionError" in ask(port, "/health")[1])
    wait_for(lambda: ask(port, "/health") == (200, "ok"))


def test_the_health_check_fails_with_a_spool_that_cannot_be_written(node):
    node.start(status_port=(port := free_port()))
    assert 'petdenoise_events_total{event="failed"} 0.0' in ask(port, "/metrics")[1]
    for name in ("incoming", "series"):
        (node.folder / name).rename(node.folder / "away")
        assert ask(port, "/health") == (503, "the spool cannot be written (No such file or directory)")
        (node.folder / "away").rename(node.folder / name)
    node.spool._queue.rows("PRAGMA query_only=ON")
    assert ask(port, "/health")[0] == 503
    node.spool._queue.rows("PRAGMA query_only=OFF")
    assert ask(port, "/health") == (200, "ok")


def test_the_page_says_what_was_delivered_and_gives_a_command_that_works(busy, node):
    page = BeautifulSoup(ask(busy, "/")[1], "html.parser")
    assert page.text.count("The result was delivered to ARCHIVE@") == 2
    (command,) = (each.text for each in page.select("code") if "--accept" in each.text)
    assert main(shlex.split(command)[1:]) == 0
    node.reaches("done", "done", "done")


def test_a_protected_page_needs_tls_and_its_password(node, program, tmp_path):
    pem, password = tmp_path / "node.pem", tmp_path / "password"
    certificate(program, pem)
    protection = {"status_port": (port := free_port()), "status_password_file": password, "tls_certificate": pem}
    password.write_text("short\n")
    with pytest.raises(InputError, match="no usable password"):
        node.start(**protection)
    password.write_bytes("\ufeffcorrect: hörse battery\r\n".encode())
    node.start(**protection)
    tls, right = (
        ssl.create_default_context(cafile=pem),
        base64.b64encode("any:correct: hörse battery".encode()).decode(),
    )
    assert [ask(port, path, tls=tls)[0] for path in ("/", "/metrics", "/health")] == [401, 401, 200]
    assert [ask(port, "/", tls=tls, Authorization=f"Basic {given}")[0] for given in (right, right[:-4], "é")] == [
        200,
        401,
        401,
    ]


@pytest.mark.parametrize(
    "protection", [{}, {"status_password_file": "file"}, {"tls": "listen", "tls_certificate": "pem"}]
)
def test_settings_that_would_leave_the_page_open_to_the_network_are_refused(protection):
    options = {"spool": "spool", "forward": f"PACS@{LOOPBACK}:104", "status_port": "8080", "status_host": "0.0.0.0"}
    with pytest.raises(InputError, match="not protected"):
        load_settings(None, options | protection).require_servable()


def drifting(found):
    return [(trend.scanner, trend.measure.name) for trend in trends(found) if trend.drifts]


def test_drift_is_told_from_patients_and_from_a_change_of_the_days_mix():
    rng = np.random.default_rng(0)
    patients = 0.1 * rng.lognormal(0, 0.2, (200, 60))
    assert sum(bool(drifting(readings(noises))) for noises in patients) <= 4
    assert sum(bool(drifting(readings(noises * np.repeat([1, 1.5], [40, 20])))) for noises in patients) >= 190
    protocols = ["slow", "slow", "slow", "fast"] * 10 + ["fast"] * 20
    assert not drifting(readings([0.3 if each == "fast" else 0.1 for each in protocols], protocols=protocols))
    assert not drifting(readings([0.1] * 4 + [0.3] * 5))
    assert drifting(readings([0.1] * 5 + [0.05] * 5) + readings([0.1] * 10, "PET2")) == [("PET1", "noise")]
