"""Senders, archives and small series for the node's tests. Everything is on loopback."""

import json
import os
import socket
import subprocess
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pydicom
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import PositronEmissionTomographyImageStorage as PetImage

from petdenoise.node.connections import prepare_to_send
from petdenoise.scans import Scan, new_dicom_source, write_scan
from petdenoise.scans.geometry.orientation import axial_affine

LOOPBACK = "127.0.0.1"
EXPLICIT, IMPLICIT = pydicom.uid.ExplicitVRLittleEndian, pydicom.uid.ImplicitVRLittleEndian


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


def loopback_only(program, folder):
    """An environment in which a program that would listen on every address listens on loopback."""
    library, source = folder / "loopback_only.so", Path(__file__).with_name("loopback_only.c")
    subprocess.run([program("cc"), "-shared", "-fPIC", "-o", library, source], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


def write_series(folder, slices=6, patient="Secret", description="Low dose", **headers):
    """A small noisy series, as files."""
    voxels = np.random.default_rng(0).gamma(100, 50, (slices, 16, 16)).astype(np.float32)
    affine = axial_affine((3.0, 4.0, 4.0))
    source = new_dicom_source(voxels.shape, affine, patient=patient, description=description, **headers)
    write_scan(Scan(voxels, affine, "BQML", source), folder)
    return sorted(folder.iterdir())


def certificate(program, path):
    """A self-signed certificate for loopback, in one file with its key."""
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2 -keyout - -subj /CN=test"
    command = [program("openssl"), *request.split(), "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


def changed(images, **attributes):
    """The same images with attributes set, or removed where the value is None."""
    for image in images:
        for keyword, value in attributes.items():
            delattr(image, keyword) if value is None else setattr(image, keyword, value)
    return images


def associate(port, contexts=(), title="SCANNER", called="PETDENOISE", tls=None):
    contexts = list(contexts) or [build_context(PetImage, EXPLICIT), build_context("1.2.840.10008.1.1")]
    handlers = [(evt.EVT_CONN_OPEN, prepare_to_send)]
    return AE(title).associate(
        LOOPBACK, port, contexts, called, tls_args=tls and (tls, LOOPBACK), evt_handlers=handlers
    )


def send(port, images, release=True, **options):
    """Send images in one association, and return their statuses."""
    kinds = {(image.SOPClassUID, image.file_meta.TransferSyntaxUID) for image in images}
    association = associate(port, [build_context(*kind) for kind in kinds], **options)
    statuses = [association.send_c_store(image).Status for image in images]
    association.release() if release else association.abort()
    return statuses


class Archive:
    """Keeps what it is sent. `answers` are the statuses for the next images; then it answers with success.

    For an answer of None it breaks off, and for an event it waits until that is set.
    """

    def __init__(self, title="ARCHIVE"):
        self.port, self.all, self.answers, self._server = free_port(), [], [], None
        self.address, self.raw = f"{title}@{LOOPBACK}:{self.port}", []

    def start(self, syntaxes=(EXPLICIT, IMPLICIT), tls=None, also=()):
        self.stop()
        kinds = (PetImage, pydicom.uid.EnhancedPETImageStorage, pydicom.uid.CTImageStorage, *also)
        self._server = AE("ARCHIVE").start_server(
            (LOOPBACK, self.port),
            block=False,
            contexts=[build_context(kind, list(syntaxes)) for kind in kinds],
            evt_handlers=[(evt.EVT_C_STORE, self._store)],
            ssl_context=tls,
        )

    def stop(self):
        if self._server:
            self._server.shutdown()
        self._server = None

    def _store(self, event):
        status = self.answers.pop(0) if self.answers else 0
        if isinstance(status, threading.Event):
            status.wait()
            return 0xA700
        if status is None:
            event.assoc.abort()
        elif status in (0, 0xB000):
            self.raw.append(event.encoded_dataset(include_meta=False))
            image = event.dataset
            image.file_meta = event.file_meta
            self.all.append(image)
        return status or 0

    @property
    def images(self):
        """Those that the node made."""
        return [image for image in self.all if is_result(image)]

    @property
    def originals(self):
        return [image for image in self.all if not is_result(image)]

    def latest(self):
        """The images of the series that came last."""
        return [image for image in self.images if image.SeriesInstanceUID == self.images[-1].SeriesInstanceUID]

    def sizes(self):
        """How many images of each series came, repeats included."""
        return sorted(Counter(image.SeriesInstanceUID for image in self.images).values())


def is_result(image):
    return "DerivationDescription" in image or image.Modality in ("OT", "SEG", "SR")


def as_ct(images):
    return changed(images, Modality="CT", SOPClassUID=pydicom.uid.CTImageStorage)


def audit_events(spool_folder, event=None):
    entries = [json.loads(line) for line in (spool_folder / "audit.jsonl").read_text().splitlines()]
    return [entry for entry in entries if event in (None, entry["event"])]


def values(image):
    return image.pixel_array * float(image.RescaleSlope)
