import socket
import ssl
import subprocess
import time

import numpy as np
import pytest
from pynetdicom.dimse import DIMSEServiceProvider

from node.harness import IMPLICIT, LOOPBACK, associate, audit_events, send, values
from petdenoise.node.delivery import pause_after


def test_pauses_start_at_seconds_and_grow_to_minutes():
    assert [pause_after(seconds) for seconds in (0, 15, 60, 600, 86400)] == [2, 2, 6, 60, 300]


def test_delivery_outlasts_an_archive_that_is_down_refuses_and_breaks_off(node, archive, series):
    archive.stop()
    node.start()
    send(node.port, series())
    node.reaches("sending", reason="cannot be reached")
    node.start()
    archive.answers = [0, 0xA700, 0, None, 0xC123, 0xB000, 0x0111]
    archive.start()
    node.reaches("done")
    assert len({image.SOPInstanceUID for image in archive.images}) == len(archive.images) == 6
    reasons = " ".join(entry.get("reason", "") for entry in audit_events(node.folder))
    assert all(text in reasons for text in ("A700", "broke off", "C123", "B000", "0111"))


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


def test_an_archive_that_takes_only_implicit_vr(node, archive, series):
    archive.start(syntaxes=[IMPLICIT])
    node.start()
    images = series(patient="Müller")
    send(node.port, images)
    node.reaches("done")
    assert archive.images[0].file_meta.TransferSyntaxUID == IMPLICIT
    assert archive.images[0].PatientID == "Müller"
    np.testing.assert_allclose(values(archive.images[0]), values(images[0]), atol=1)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory, program):
    """Two self-signed certificates for loopback, each in one file with its key."""
    paths = [tmp_path_factory.mktemp("tls") / "identity.pem" for _ in range(2)]
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -keyout - -subj /CN=test"
    for path in paths:
        command = [program("openssl"), *request.split(), "-addext", f"subjectAltName=IP:{LOOPBACK}"]
        path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return paths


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
