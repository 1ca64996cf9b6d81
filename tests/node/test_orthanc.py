"""The `serve` command between dcmtk's storescu and a real Orthanc."""

import base64
import http.client
import io
import json
import re
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pydicom
import pytest

from node.harness import LOOPBACK, as_ct, audit_events, free_port, loopback_only, send, wait_for, write_series
from petdenoise.cli import main
from petdenoise.node.spool import Spool

HERE = Path(__file__).parent
PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"
USER = "node:pass word"
ROUTE_ALL = "function OnStoredInstance(id) SendToModality(id, 'node') end"


class Site:
    def __init__(self, folder, program):
        self.folder, self.spool, self._program, self.processes = folder, folder / "spool", program, []
        self.port, self._dicom_port, self._http_port = free_port(), free_port(), free_port()

    def _start(self, command, **options):
        with (self.folder / "log").open("ab") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **options))
        return self.processes[-1]

    def start_orthanc(self, **more):
        settings = {
            "DicomPort": self._dicom_port,
            "HttpPort": self._http_port,
            "SyncStorageArea": False,
            "DicomModalities": {"node": ["PETDENOISE", LOOPBACK, self.port]},
        }
        (self.folder / "orthanc.json").write_text(json.dumps(settings | more))
        environment = loopback_only(self._program, self.folder)
        orthanc = self._start([self._program("Orthanc"), "--verbose", "orthanc.json"], env=environment)
        wait_for(self._orthanc_answers)
        for port in (self._dicom_port, self._http_port):
            assert f"0100007F:{port:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()
        return orthanc

    def _orthanc_answers(self):
        with suppress(OSError):
            return self.ask("/system")

    def ask(self, path, body=None, method="GET"):
        with closing(http.client.HTTPConnection(LOOPBACK, self._http_port)) as connection:
            connection.request(
                method,
                path,
                None if body is None else json.dumps(body),
                {"Authorization": f"Basic {base64.b64encode(USER.encode()).decode()}"},
            )
            answer = connection.getresponse()
            assert answer.status == 200
            return json.load(answer) if method == "GET" and not path.endswith("/file") else answer.read()

    def start_with_dicomweb(self, **more):
        """Returns the service's URL."""
        self.start_orthanc(Plugins=[self._program(PLUGIN)], **more)
        return f"http://{LOOPBACK}:{self._http_port}/dicom-web"

    def start_node(self, model="identity", dying_while=None, more=(), forward=None):
        starts = len(self.events("started"))
        launcher = [HERE / "dying_node.py", dying_while] if dying_while else ["-m", "petdenoise"]
        forward = forward or f"ORTHANC@{LOOPBACK}:{self._dicom_port}"
        options = f"--port {self.port} --spool spool --forward {forward} --min-free-gb 0"
        node = self._start([sys.executable, *launcher, "serve", *options.split(), "--model", model, *more])
        wait_for(lambda: len(self.events("started")) > starts or node.poll() is not None)
        assert len(self.events("started")) > starts, (self.folder / "log").read_text()
        return node

    def events(self, event):
        return audit_events(self.spool, event) if (self.spool / "audit.jsonl").exists() else []

    def storescu(self, paths, archive=False):
        peer = ["-aec", "PETDENOISE", LOOPBACK, str(self._dicom_port if archive else self.port)]
        command = [self._program("storescu"), *peer, *paths]
        return subprocess.run(command, capture_output=True).returncode

    def taken(self):
        """An entry for each image that Orthanc took, repeats included."""
        return re.findall("(?i)new instance stored|already stored", (self.folder / "log").read_text())

    def series_sizes(self):
        return [len(series["Instances"]) for series in self.ask("/series?expand")]


@pytest.fixture
def site(tmp_path, program):
    site = Site(tmp_path, program)
    yield site
    for process in site.processes:
        process.kill()
        process.wait()


def test_a_whole_body_scan_joins_its_study_and_equals_the_commands_output(site, shared_data, tmp_path):
    source = shared_data / "whole_body_fdg"
    site.start_orthanc()
    node = site.start_node(model="default")
    assert site.storescu(sorted(source.iterdir())[:1], archive=True) == 0
    assert site.storescu(sorted(source.iterdir())) == 0
    assert main(["denoise", str(source), str(tmp_path / "out")]) == 0
    wait_for(lambda: site.events("delivered"))

    (study,) = site.ask("/studies")
    original, denoised = sorted(site.ask(f"/studies/{study}/series"), key=lambda series: len(series["Instances"]))
    arrived = [pydicom.dcmread(io.BytesIO(site.ask(f"/instances/{each}/file"))) for each in denoised["Instances"]]
    written = [pydicom.dcmread(path) for path in (tmp_path / "out").glob("*.dcm")]
    assert len(arrived) == 267
    assert {image.SOPInstanceUID: image for image in arrived} == {image.SOPInstanceUID: image for image in written}

    site.ask("/modalities/node/store", [original["ID"], denoised["ID"]], "POST")
    assert "already denoised" in wait_for(lambda: site.events("skipped"))[0]["reason"]
    node.terminate()
    assert node.wait() == 0
    assert len(site.taken()) == 1 + 267


def test_the_evidence_and_the_harmonised_series_join_the_study(site, tmp_path):
    site.start_orthanc()
    site.start_node(more=["--evidence", "--harmonise", "5"])
    assert site.storescu(write_series(tmp_path / "series")) == 0
    wait_for(lambda: site.events("delivered"))
    (study,) = site.ask("/studies")
    kinds = [series["MainDicomTags"]["Modality"] for series in site.ask(f"/studies/{study}/series")]
    assert sorted(kinds) == ["OT", "PT", "PT", "SEG", "SR"]


@pytest.mark.parametrize("by", ["C-STORE", "STOW-RS"])
def test_an_archive_that_routes_everything_to_the_node_gets_each_image_once(site, series, tmp_path, by):
    (tmp_path / "route.lua").write_text(ROUTE_ALL)
    (tmp_path / "password").write_text(USER + "\n")
    users = {"AuthenticationEnabled": True, "RegisteredUsers": dict([USER.split(":")])}
    url = site.start_with_dicomweb(LuaScripts=["route.lua"], **users)
    is_web = by == "STOW-RS"
    more = ["--originals", "--quiet-seconds", "1", *["--forward-password-file", "password"] * is_web]
    site.start_node(forward=url if is_web else None, more=more)
    send(site.port, series(slices=3) + as_ct(series(slices=2)))
    (own,) = as_ct(series(slices=1))
    own.save_as(tmp_path / "own.dcm", enforce_file_format=True)
    assert site.storescu([tmp_path / "own.dcm"], archive=True) == 0

    def has_come_to_rest():
        with closing(Spool(site.spool)) as spool:
            states = sorted((each.shown_state, each.images) for each in spool.series())
        is_routing = any(job["State"] != "Success" for job in site.ask("/jobs?expand"))
        return not is_routing and states == [("done", 3), ("skipped", 1), ("skipped", 2), ("skipped", 3)]

    wait_for(has_come_to_rest)
    assert sorted(site.series_sizes()) == [1, 2, 3, 3]
    assert len(site.taken()) == 9
    assert "pass word" not in (site.spool / "audit.jsonl").read_text() + (tmp_path / "log").read_text()


@pytest.mark.parametrize("step", ["receiving", "denoising", "sending"])
def test_after_kill_9_the_series_arrives_once(site, tmp_path, step):
    paths = write_series(tmp_path / "series")
    site.start_orthanc()
    node = site.start_node(dying_while=step)
    site.storescu(paths)
    assert node.wait(180) == -signal.SIGKILL
    site.start_node()
    if step == "receiving":
        # A sender need not repeat the two images that were acknowledged.
        assert site.storescu(paths[2:]) == 0
    wait_for(lambda: site.events("delivered"))
    assert site.series_sizes() == [6]
    assert len(site.taken()) == 6 + (step == "sending")
    wait_for(lambda: len([*site.spool.rglob("*.dcm")]) == 6)


def test_after_an_archive_that_is_down_then_refusing_each_series_arrives_once(site, tmp_path):
    # Orthanc answers "out of resources" while its one place for a patient is taken and protected.
    orthanc = site.start_orthanc(MaximumPatientCount=1)
    site.storescu(write_series(tmp_path / "occupant", slices=1, patient="Occupant"), archive=True)
    (occupant,) = site.ask("/patients")
    site.ask(f"/patients/{occupant}/protected", 1, "PUT")
    orthanc.terminate()
    orthanc.wait()

    site.start_node()
    for number in (1, 2):
        assert site.storescu(write_series(tmp_path / str(number), series_number=number)) == 0
    wait_for(lambda: len(site.events("postponed")) == 2)
    site.start_orthanc(MaximumPatientCount=1)
    wait_for(lambda: sum("A700" in event["reason"] for event in site.events("postponed")) >= 2)
    site.ask(f"/patients/{occupant}/protected", 0, "PUT")
    wait_for(lambda: len(site.events("delivered")) == 2)
    assert site.series_sizes() == [6, 6]
    assert len(site.taken()) == 1 + 12
