"""STOW-RS against a server on loopback that answers as it is told."""

import io
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pydicom
import pytest

from node.harness import LOOPBACK, as_ct, audit_events, certificate, changed, free_port, send, wait_for
from node.test_status import ask
from petdenoise.errors import InputError

TOKEN = "s3cret-t0ken"
JSON = "application/dicom+json; charset=utf-8"


def report(sequence, uid, **more):
    item = {"00081155": {"vr": "UI", "Value": [uid]}} | {tag[1:]: {"vr": "US", "Value": [n]} for tag, n in more.items()}
    return json.dumps({sequence: {"vr": "SQ", "Value": [item]}})


def in_xml(uid):
    item = f'<DicomAttribute vr="UI" keyword="ReferencedSOPInstanceUID"><Value>{uid}</Value></DicomAttribute>'
    sequence = f'<DicomAttribute vr="SQ" keyword="ReferencedSOPSequence"><Item>{item}</Item></DicomAttribute>'
    return f"<NativeDicomModel>{sequence}</NativeDicomModel>"


STORED = {
    "plainly": lambda uid: (200, JSON, report("00081199", uid)),
    "with a warning": lambda uid: (202, JSON, report("00081199", uid, x00081196=0xB000)),
    "in XML": lambda uid: (200, "application/dicom+xml", in_xml(uid)),
}
NOT_STORED = {
    "A700": lambda uid: (202, JSON, report("00081198", uid, x00081197=0xA700)),
    "C122": lambda uid: (409, JSON, report("00081198", uid, x00081197=0xC122)),
    "0110": lambda uid: (200, JSON, report("00081198", uid, x00081197=0xB006)),
    "HTTP 409": lambda uid: (409, "text/plain", "Secret"),
    "HTTP 200 (OK), but": lambda uid: (200, "text/html", "<p>Sign in, Secret"),
    "HTTP 202 (Accepted), but": lambda uid: (202, JSON, "{Secret"),
    "Check the token": lambda uid: (401, "text/plain", f"Bad token {TOKEN}"),
    "HTTP 503": lambda uid: (503, "text/plain", ""),
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        image = pydicom.dcmread(io.BytesIO(body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]))
        server = self.server
        server.requests.append((self.path, self.headers["Host"], self.headers["Authorization"]))
        answer = server.answers.pop(0) if server.answers else STORED["plainly"]
        if answer in STORED.values():
            server.images.append(image)
        status, kind, text = answer(image.SOPInstanceUID)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Location", text if 300 <= status < 400 else "/")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web():
    """`web()` starts a server."""
    servers = []

    def start(pem=None):
        servers.append(server := ThreadingTCPServer((LOOPBACK, 0), Handler))
        if pem:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.answers, server.images, server.requests = [], [], []
        server.place = f"{LOOPBACK}:{server.server_address[1]}"
        server.url = f"http{'s' * bool(pem)}://{server.place}/dicom-web"
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def reasons(node):
    return " ".join(entry.get("reason", "") for entry in audit_events(node.folder))


def test_only_an_image_that_is_listed_as_stored_counts_and_no_secret_is_shown(node, web, series, tmp_path, caplog):
    caplog.set_level("DEBUG")
    server = web()
    server.answers = [STORED["with a warning"], *NOT_STORED.values(), STORED["in XML"]]
    (tmp_path / "token").write_text(f"Bearer {TOKEN}\r\n")
    node.start(forward=server.url, forward_token_file=tmp_path / "token", status_port=(port := free_port()))
    send(node.port, series(slices=3))
    node.reaches("done")
    assert len({image.SOPInstanceUID for image in server.images}) == len(server.images) == 3
    assert set(server.requests) == {("/dicom-web/studies", server.place, f"Bearer {TOKEN}")}
    assert [words for words in (*NOT_STORED, "B000") if words not in reasons(node)] == []
    shown = (node.folder / "audit.jsonl").read_text() + ask(port, "/")[1] + ask(port, "/metrics")[1]
    assert TOKEN not in shown + caplog.text and "Secret" not in shown


def test_no_redirect_or_proxy_takes_an_image_elsewhere(node, web, series, monkeypatch):
    server, elsewhere = web(), web()
    monkeypatch.setenv("http_proxy", f"http://{elsewhere.place}")
    monkeypatch.setenv("no_proxy", "")
    server.answers = [lambda uid, status=status: (status, "", f"{elsewhere.url}/studies") for status in (307, 308, 302)]
    node.start(forward=server.url)
    send(node.port, series(slices=2))
    node.reaches("done")
    assert (len(server.images), elsewhere.requests) == (2, [])
    assert "follows no redirect" in reasons(node)


@pytest.mark.filterwarnings("ignore")
def test_tls_checks_the_server_and_a_renewed_token_is_used(node, web, series, program, tmp_path):
    server, token = web(pem := certificate(program, tmp_path / "server.pem")), tmp_path / "token"
    token.write_text("two\nlines")
    with pytest.raises(InputError, match="no usable token"):
        node.start(forward=server.url, forward_token_file=token)
    token.write_text("old")
    node.start(forward=server.url, forward_token_file=token)
    send(node.port, as_ct(changed(series(slices=2), PatientName=b"M\xfcller^Jo")))
    wait_for(lambda: "certificate is not trusted" in reasons(node))
    node.start(forward=server.url, forward_token_file=token, tls_ca=pem, quiet_seconds=0.1)
    node.reaches("skipped")
    token.write_text("new")
    send(node.port, series(slices=2))
    node.reaches("skipped", "done")
    assert [request[2] for request in server.requests] == ["Bearer old"] * 2 + ["Bearer new"] * 2
    assert server.images[0].get_item("PatientName").value.strip() == b"M\xfcller^Jo"


def test_a_result_that_never_left_needs_no_correction(node, web, series):
    node.start(forward=f"http://{LOOPBACK}:{free_port()}/dicom-web")
    images = series(slices=2)
    send(node.port, images)
    node.reaches("sending", reason="cannot be reached")
    send(node.port, changed(images, PatientWeight=90))
    node.start(forward=(server := web()).url)
    node.reaches("done")
    assert [(image.PatientWeight, image.SeriesNumber) for image in server.images] == [(90, 1001)] * 2
    assert not node.spool.corrections.alerts()
