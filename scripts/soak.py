"""Soak the DICOM node on loopback: many series from several senders to two destinations, with none lost.

    python scripts/soak.py                           100 series from 4 senders
    python scripts/soak.py --kills 10 --outages 10   the same, with kill -9 and outages at random moments

One destination takes C-STORE, and the other STOW-RS. Every fourth series is CT, which must arrive as it was sent.
Needs Linux. The exit status is 1 if a series is lost or split, if a destination gets more than one image again for
each kill and each of its outages, or if the node's memory grows.
"""

import argparse
import json
import random
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from io import BytesIO
from pathlib import Path
from socketserver import ThreadingTCPServer

import numpy as np
from pydicom import Dataset, dcmread
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import CTImageStorage
from pynetdicom.sop_class import PositronEmissionTomographyImageStorage as PetImage

from petdenoise.node.connections import prepare_to_send
from petdenoise.scans import Scan, new_dicom_source, write_scan
from petdenoise.scans.geometry.orientation import axial_affine

LOOPBACK = "127.0.0.1"
CONTEXTS = [build_context(each, "1.2.840.10008.1.2.1") for each in (PetImage, CTImageStorage)]
ON_CONNECTION = (evt.EVT_CONN_OPEN, prepare_to_send)
MEMORY_GROWTH = 1.05
PATIENCE_S = 120


class Archive:
    """Notes the UIDs that arrive for each patient, and the node's memory whenever a series is whole.

    An outage begins at the worst moment: an image has been stored, and its answer is lost.
    """

    def __init__(self, slices: int, node: "Node") -> None:
        self.arrived: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.megabytes: dict[str, float] = {}
        self.last_arrival, self.outages, self.next_outage_s = time.monotonic(), 0, 0.0
        self._slices, self._node, self._down_until = slices, node, 0.0

    def take(self, image: Dataset) -> bool:
        """Whether to answer."""
        if time.monotonic() < self._down_until:
            return False
        self.last_arrival, arrived = time.monotonic(), self.arrived[image.PatientID]
        is_right = (image.Modality == "CT") != ("DerivationDescription" in image)
        arrived.append((image.SeriesInstanceUID if is_right else f"wrong {len(arrived)}", image.SOPInstanceUID))
        if len(set(arrived)) == self._slices:
            self.megabytes[image.PatientID] = self._node.megabytes()
        if seconds := self.next_outage_s:
            self._down_until, self.next_outage_s, self.outages = time.monotonic() + seconds, 0.0, self.outages + 1
        return not seconds

    def serve_c_store(self) -> str:
        def store(event: evt.Event) -> int:
            if not self.take(event.dataset):
                event.assoc.abort()
            return 0

        handlers = [(evt.EVT_C_STORE, store)]
        self.server = AE("ARCHIVE").start_server((LOOPBACK, 0), False, contexts=CONTEXTS, evt_handlers=handlers)
        return f"ARCHIVE@{LOOPBACK}:{self.server.server_address[1]}"

    def serve_stow(self) -> str:
        take = self.take

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

            def do_POST(self) -> None:
                body = self.rfile.read(length := int(self.headers["Content-Length"]))
                content = body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
                if len(body) == length and take(image := dcmread(BytesIO(content))):
                    stored = {"00081155": {"vr": "UI", "Value": [image.SOPInstanceUID]}}
                    report = json.dumps({"00081199": {"vr": "SQ", "Value": [stored]}})
                    with suppress(OSError):  # The node was killed.
                        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/dicom+json\r\n\r\n")
                        self.wfile.write(report.encode())

        self.server = ThreadingTCPServer((LOOPBACK, 0), Handler)
        threading.Thread(target=self.server.serve_forever).start()
        return f"http://{LOOPBACK}:{self.server.server_address[1]}/dicom-web"


class Node:
    def __init__(self, folder: Path, model: str) -> None:
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.port = probe.getsockname()[1]
        self._log = folder / "node.log"
        self._options = ["--port", str(self.port), "--spool", str(folder / "spool"), "--model", model]

    def start(self, destinations: Iterable[str]) -> None:
        command = [sys.executable, "-m", "petdenoise", "serve", *self._options, "--forward", ",".join(destinations)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, "--keep-hours", "0.01"], stderr=log)
        while "started" not in self._log.read_text():
            if self.process.poll() is not None:
                raise SystemExit(self._log.read_text())
            time.sleep(0.1)

    def megabytes(self) -> float:
        found = re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(found[1]) / 1024 if found else 0.0


def write_series(number: int, shape: tuple[int, int, int], folder: Path) -> list[Path]:
    """A noisy cylinder, in files of shuffled order."""
    rows, columns = np.ogrid[-1 : 1 : shape[1] * 1j, -1 : 1 : shape[2] * 1j]
    voxels = np.random.default_rng(number).gamma(30, 100, shape) * (np.hypot(rows, columns) < 0.7)
    affine = axial_affine((3.0, 4.0, 4.0))
    source = new_dicom_source(shape, affine, patient=f"soak-{number}", description="Soak")
    write_scan(Scan(voxels.astype(np.float32), affine, "BQML", source), folder / str(number))
    files = sorted((folder / str(number)).iterdir())
    for path in files if (number + number // 4) % 4 == 3 else ():
        image = dcmread(path)
        image.Modality, image.SOPClassUID = "CT", CTImageStorage
        image.save_as(path, enforce_file_format=True)
    random.Random(number).shuffle(files)
    return files


def send(files: list[Path], title: str, port: int, per_association: int) -> None:
    """Send each file until it is acknowledged, and never again."""
    deadline = time.monotonic() + PATIENCE_S
    while files and time.monotonic() < deadline:
        association = AE(title).associate(LOOPBACK, port, CONTEXTS, "PETDENOISE", evt_handlers=[ON_CONNECTION])
        try:
            for _ in range(min(per_association, len(files))):
                if association.send_c_store(files[-1]).get("Status") != 0:
                    break
                files.pop().unlink()
        except RuntimeError:  # The association is gone.
            time.sleep(0.5)
        association.release()


def soak(arguments: argparse.Namespace, folder: Path) -> bool:
    node = Node(folder, arguments.model)
    archives = [Archive(arguments.shape[0], node) for _ in range(2)]
    destinations = {archives[0].serve_c_store(): archives[0], archives[1].serve_stow(): archives[1]}

    def act_as_sender(sender: int) -> None:
        for number in range(sender, arguments.series, arguments.senders):
            files = write_series(number, tuple(arguments.shape), folder)
            send(files, f"SCANNER{sender}", node.port, per_association=1 if sender == 0 else len(files))

    def is_busy(archive: Archive) -> bool:
        return len(archive.megabytes) < arguments.series and time.monotonic() < archive.last_arrival + PATIENCE_S

    started, kills, outages, pauses = time.monotonic(), 0, 0, random.Random(0)
    node.start(destinations)
    try:
        with ThreadPoolExecutor(arguments.senders) as pool:
            senders = pool.map(act_as_sender, range(arguments.senders))
            while any(map(is_busy, archives)):
                # Trouble is spread over the run, so that it meets images on their way.
                time.sleep(pauses.uniform(0.05, 1))
                share = (min(len(each.megabytes) for each in archives) + 1) / arguments.series
                if outages < share * arguments.outages - 0.25 and not archives[outages % 2].next_outage_s:
                    archives[outages % 2].next_outage_s = pauses.uniform(1, 10)
                    outages += 1
                if kills < share * arguments.kills - 0.5:
                    node.process.kill()
                    node.process.wait()
                    kills += 1
                    node.start(destinations)
            list(senders)
    finally:
        node.process.terminate()
        node.process.wait()
        for archive in archives:
            archive.server.shutdown()

    for line in (folder / "spool" / "audit.jsonl").read_text().splitlines():
        if json.loads(line)["event"] in ("failed", "refused", "rejected", "alert", "warning"):
            print(line)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.monotonic() - started:.0f} s; the node used {used.ru_utime + used.ru_stime:.0f} s of CPU")
    verdicts = [judge(name, each, arguments.series, arguments.shape[0], kills) for name, each in destinations.items()]
    if kills or not all(verdicts) or arguments.series < 4:
        return all(verdicts)
    quarters = [statistics.median(part) for part in np.array_split(list(archives[0].megabytes.values()), 4)]
    print("the node's median memory in each quarter:", ", ".join(f"{each:.0f} MB" for each in quarters))
    return quarters[3] <= MEMORY_GROWTH * quarters[1]


def judge(name: str, archive: Archive, series: int, slices: int, kills: int) -> bool:
    received = archive.arrived.values()
    whole = sum(len(set(images)) == slices and len({uid for uid, _ in images}) == 1 for images in received)
    repeats = sum(len(images) - len(set(images)) for images in received)
    trouble = f"{repeats} images repeated after {kills} kills and {archive.outages} outages"
    print(f"{name}: {whole} of {series} series arrived whole, with {trouble}")
    return whole == series and repeats <= kills + archive.outages


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--series", type=int, default=100)
    parser.add_argument("--senders", type=int, default=4, help="the first sends one image an association")
    parser.add_argument("--shape", type=int, nargs=3, default=(47, 128, 128), metavar=("SLICES", "ROWS", "COLUMNS"))
    parser.add_argument("--model", default="default")
    parser.add_argument("--kills", type=int, default=0)
    parser.add_argument("--outages", type=int, default=0, help="of the two destinations in turn, for up to 10 s")
    with tempfile.TemporaryDirectory() as folder:
        return 0 if soak(parser.parse_args(), Path(folder)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
