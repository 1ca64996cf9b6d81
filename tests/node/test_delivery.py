import socket
import ssl
import threading
import time

import numpy as np
import pydicom
import pytest
from pynetdicom.dimse import DIMSEServiceProvider

from node.harness import (
    EXPLICIT,
    IMPLICIT,
    LOOPBACK,
    associate,
    audit_events,
    certificate,
    send,
    values,
    wait_for,
    write_series,
)
from petdenoise.cli import main
from petdenoise.node import service
from petdenoise.node.delivery import pause_after


def test_pauses_start_at_seconds_and_grow_to_minutes():
    assert [pause_after(seconds) for seconds in (0, 15, 60, 600, 86400)] == [2, 2, 6, 60, 300]


def test_delivery_outlasts_an_archive_that_is_down_refuses_and_breaks_off(node, archive, series):
    archive.stop()
    node.start()
    send(node.port, series())
    node.reaches("sending", reason="cannot be reached")
    node.start()
    archive.answers = [0, 0xA700, 0, None, 0xC123, 0xB000]
    archive.start()
    node.reaches("done")
    assert len({image.SOPInstanceUID for image in archive.images}) == len(archive.images) == 6
    reasons = " ".join(entry.get("reason", "") for entry in audit_events(node.folder))
    assert all(text in reasons for text in ("A700", "broke off", "C123", "B000"))


def test_no_answer_is_lost_when_pynetdicoms_background_thread_misses_its_pause(node, archive, series, monkeypatch):
    next_message = DIMSEServiceProvider.get_msg

    def as_under_load(provider, block=False):
        if block:
            provider.assoc._reactor_checkpoint.set()
            time.sleep(0.1)
        return next_message(provider, block)

    monkeypatch.setattr(DIMSEServiceProvider, "get_msg", as_under_load)
    node.start()
    send(node.port, series())
    node.reaches("done")
    assert archive.sizes() == [6]


def test_duplicate_for_an_image_that_the_node_never_sent_is_a_refusal(node, archive, series):
    archive.answers = [0, 0xA700, *[0x0111] * 1000]
    node.start()
    send(node.port, series())
    node.reaches("sending", reason="0111")
    node.start()
    left = len(archive.answers)
    wait_for(lambda: len(archive.answers) < left - 1)
    node.reaches("sending", reason="never sent")
    assert len(node.spool.outbox.owed(*node.spool.outbox.deliveries())) == 5


def test_duplicate_confirms_an_image_whose_answer_was_lost_or_that_was_delivered_long_ago(node, archive, series):
    archive.answers, images = [0, None, 0xA700, 0x0111], series()
    node.start(keep_hours=0)
    send(node.port, images)
    wait_for(lambda: audit_events(node.folder, "deleted"))
    archive.answers = [0x0111] * 6
    node.start()
    send(node.port, images)
    node.reaches("done")
    assert (archive.sizes(), archive.answers) == ([5], [])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("sent", "taken"), [(EXPLICIT, IMPLICIT), (IMPLICIT, EXPLICIT), (EXPLICIT, EXPLICIT)])
@pytest.mark.parametrize("declared", ["ISO_IR 192", "ISO IR-192", ""])
def test_misdeclared_text_keeps_its_bytes_in_the_archives_syntax(node, archive, tmp_path, sent, taken, declared):
    text, images = "Müller^Zoë".encode("latin-1"), []
    for path in write_series(tmp_path / "series", slices=2, patient="#" * 10, tracer="#" * 10):
        image = pydicom.dcmread(path)
        image.file_meta.TransferSyntaxUID = sent
        pydicom.dcmwrite(path, image, enforce_file_format=True)
        content = path.read_bytes().replace(b"#" * 10, text)
        path.write_bytes(content.replace(b"ISO_IR 192", declared.encode().ljust(10)))
        images.append(pydicom.dcmread(path))
    archive.start(syntaxes=[taken])
    node.start()
    send(node.port, images)
    node.reaches("done")
    result = archive.images[0]
    assert result.file_meta.TransferSyntaxUID == taken
    assert result.get_item("PatientName").value == b"Simulated^" + text
    assert result.RadiopharmaceuticalInformationSequence[0].get_item("Radiopharmaceutical").value == text
    np.testing.assert_allclose(values(result), values(images[0]), atol=1)


@pytest.mark.parametrize("stalls_at", ["the request", "an image"])
def test_stopping_hangs_up_on_an_archive_that_stalls(node, archive, series, monkeypatch, stalls_at):
    monkeypatch.setattr(service, "_LAST_ANSWER_S", 0.1)
    never, before = threading.Event(), set(threading.enumerate())
    with socket.create_server((LOOPBACK, 0)) as silent:
        archive.answers = [never]
        node.start(forward=archive.address if stalls_at == "an image" else f"A@{LOOPBACK}:{silent.getsockname()[1]}")
        workers = set(threading.enumerate()) - before
        send(node.port, series())
        connection = silent.accept()[0] if stalls_at == "the request" else wait_for(lambda: not archive.answers)
        node.stop()
        # pynetdicom's own time limits are 30 s and more.
        wait_for(lambda: not any(thread.is_alive() for thread in workers), seconds=20)
        never.set()
        del connection
    archive.answers = []
    node.start()
    node.reaches("done")
    assert archive.sizes() == [6]


def test_a_series_that_the_archive_keeps_refusing_can_be_discarded(node, archive, series):
    archive.answers = [0, *[0xA700] * 1000]
    node.start()
    send(node.port, series())
    uid = node.reaches("sending", reason="A700").uid
    assert main(["serve", "--spool", str(node.folder), "--discard", uid]) == 0
    assert not node.spool.series()
    assert not [*node.folder.rglob("*.dcm")]
    archive.answers = []
    send(node.port, series(slices=4))
    node.reaches("done")
    assert len(archive.latest()) == 4


@pytest.fixture(scope="module")
def certificates(tmp_path_factory, program):
    return [certificate(program, tmp_path_factory.mktemp("tls") / "identity.pem") for _ in range(2)]


def tls(purpose, trusted, identity=None):
    context = ssl.create_default_context(purpose, cafile=trusted)
    context.verify_mode = ssl.CERT_REQUIRED
    if identity:
        context.load_cert_chain(identity)
    return context


def test_tls_in_both_directions_checks_both_peers(node, archive, series, certificates):
    site, stranger = certificates
    archive.start(tls=tls(ssl.Purpose.CLIENT_AUTH, site, stranger))
    node.start(tls="both", tls_certificate=site, tls_ca=site)
    for unwelcome in (None, tls(ssl.Purpose.SERVER_AUTH, site), tls(ssl.Purpose.SERVER_AUTH, site, stranger)):
        assert not associate(node.port, tls=unwelcome).is_established

    # A peer that connects and says nothing holds up no one.
    with socket.create_connection((LOOPBACK, node.port)):
        assert send(node.port, series(), tls=tls(ssl.Purpose.SERVER_AUTH, site, site)) == [0] * 6
    node.reaches("sending", reason="certificate is not trusted")
    assert not archive.images
    archive.start(tls=tls(ssl.Purpose.CLIENT_AUTH, site, site))
    node.reaches("done")
    assert archive.sizes() == [6]
