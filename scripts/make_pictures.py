"""Make the manual's pictures from the shipped weights. It needs chromium and `make data`.

python scripts/make_pictures.py                  all of them
python scripts/make_pictures.py demo evidence    only these
"""

import argparse
import csv
import io
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright
from pydicom import Dataset, dcmread
from pynetdicom import AE, build_context, evt
from pynetdicom.sop_class import PositronEmissionTomographyImageStorage as PetImage

import petdenoise
from petdenoise import cli
from petdenoise.evidence.pictures import comparison
from petdenoise.node import service
from petdenoise.node.settings import load_settings
from petdenoise.scans import SUV_UNITS
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.simulation import Scanner, body_phantom
from petdenoise.simulation.cohort import as_series
from petdenoise.study.browser.protocol import settle_protocol
from petdenoise.study.browser.server import StudyServer
from petdenoise.study.layout import series_by_round
from petdenoise.tables import write_table

ROOT = Path(__file__).resolve().parents[1]
LOOPBACK = "127.0.0.1"
PAGE_WIDTH, VIEWER_WIDTH = 1060, 1200
# Where the sarcoma lies in the projection, as shares of its width and height.
SARCOMA = (0.64, 0.87)
PATIENTS, STUDY_PATIENTS = 20, 40
_OFFLINE = ["--disable-background-networking", "--disable-component-update"]
_PATIENCE_S, _LEGEND_LINE = 120, 24


@dataclass
class Studio:
    """A browser, a folder to work in, and the public scans."""

    browser: Browser
    folder: Path
    data: Path

    @property
    def whole_body(self) -> Path:
        return self.data / "whole_body_fdg"

    @cached_property
    def denoised(self) -> Path:
        """The whole-body scan's result, with its report."""
        run("denoise", self.whole_body, self.folder / "denoised", "--report")
        return self.folder / "denoised"

    def open(self, address: Path | str, width: int = PAGE_WIDTH) -> Page:
        page = self.browser.new_page(viewport={"width": width, "height": 720})
        page.goto(address if isinstance(address, str) else address.as_uri())
        return page


def run(*words: object) -> None:
    if cli.main(list(map(str, words))):
        raise SystemExit(1)


def as_image(screenshot: bytes) -> Image.Image:
    return Image.open(io.BytesIO(screenshot))


def top_of(page: Page, last: str) -> Image.Image:
    """Down to the end of the first element that fits this selector."""
    bottom = page.locator(last).first.evaluate("element => element.getBoundingClientRect().bottom + scrollY")
    return as_image(page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": PAGE_WIDTH, "height": bottom + 8}))


def demo(studio: Studio) -> Image.Image:
    run("demo", studio.folder / "demo")
    return Image.open(studio.folder / "demo" / "comparison.png")


def real(studio: Studio) -> Image.Image:
    """The report's picture, without its rings and the last line of its legend, which explains them."""
    findings = petdenoise.find_evidence(*map(petdenoise.read_scan, (studio.whole_body, studio.denoised)))
    picture = comparison(replace(findings, foci=[]), [])
    return picture.crop((0, 0, picture.width, picture.height - _LEGEND_LINE))


def evidence(studio: Studio) -> Image.Image:
    return top_of(studio.open(studio.denoised / "petdenoise-report" / "report.html"), ".table")


def archive_summary(studio: Studio) -> Image.Image:
    sheets = map(dcmread, (studio.denoised / "petdenoise-report" / "dicom" / "summary").glob("*.dcm"))
    return Image.fromarray(min(sheets, key=lambda sheet: sheet.InstanceNumber).pixel_array)


def viewer(studio: Studio) -> Image.Image:
    page = studio.open(studio.denoised / "petdenoise-report" / "report.html", VIEWER_WIDTH)
    page.get_by_role("link", name="Hot spot 1").first.click()
    page.mouse.move(0, 0)
    return as_image(page.locator(".viewer.open:focus").screenshot())


def reading(studio: Studio) -> Image.Image:
    run("study", "create", studio.whole_body, studio.denoised, "--out", study := studio.folder / "reading", "--seed", 0)
    with StudyServer(study, series_by_round(study), settle_protocol(study), ip_address(LOOPBACK), 0, None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page = studio.open(next(iter(server.links.values())), VIEWER_WIDTH)
        page.get_by_role("button", name="Go to the images").click()
        page.get_by_label("4 good").check()
        projection = page.locator(".projection canvas")
        box = projection.bounding_box()
        projection.dblclick(position={"x": SARCOMA[0] * box["width"], "y": SARCOMA[1] * box["height"]})
        page.get_by_label("Organ of focus 1").select_option("soft tissue")
        page.get_by_label("Certainty of focus 1").select_option("definite")
        page.get_by_text("Saved", exact=True).wait_for()
        picture = as_image(page.screenshot())
        page.close()
        server.shutdown()
    return picture


def evaluation(studio: Studio) -> Image.Image:
    run("simulate", cohort := studio.folder / "evaluation", "--count", 4, "--voxel", 4)
    run("denoise", cohort / "low", cohort / "denoised")
    options = "--low", cohort / "low", "--lesions", cohort / "lesions", "--out", cohort / "results"
    run("evaluate", cohort / "full", cohort / "denoised", *options)
    return top_of(studio.open(cohort / "results" / "report.html"), "#images ~ * img")


def dynamic(studio: Studio) -> Image.Image:
    run("simulate", cohort := studio.folder / "dynamic", "--series", "dynamic", "--count", 1, "--voxel", 5)
    scan, regions = (cohort / part / "subject001.nii.gz" for part in ("low", "regions"))
    run("denoise", scan, cohort / "denoised", "--report", "--regions", regions)
    return top_of(studio.open(next(cohort.rglob("curves.html"))), "img")


def qualify_phantom(studio: Studio) -> Image.Image:
    options = "--ratio", 10, "--standard", "earl1", "--doses", "50%", "--out", studio.folder / "phantom"
    run("qualify", "phantom", studio.data / "earl_phantom", *options)
    return top_of(studio.open(studio.folder / "phantom" / "report.html"), "h2 ~ * img, h2 ~ img")


def qualify_patients(studio: Studio) -> Image.Image:
    scans, spacing = studio.folder / "patients", (4.0, 4.0, 4.0)
    for number in range(PATIENTS):
        rng = np.random.default_rng(number)
        scan = Scanner().acquire(body_phantom(rng, shape=(44, 72, 100), spacing=spacing, lesions=0, level_mm=-15), rng)
        for name, dose in {"full": 1.0, "75pct": 0.75, "50pct": 0.5, "25pct": 0.25}.items():
            series = as_series(scan.reconstruct(dose), axial_affine(spacing), f"p{number}", name, round(100 * dose))
            petdenoise.write_scan(series, scans / f"p{number}_{name}")
    run("qualify", "patients", scans, "--seconds", 120, "--mbq-per-kg", 3, "--out", studio.folder / "doses")
    return top_of(studio.open(studio.folder / "doses" / "report.html"), "h2 ~ * img, h2 ~ img")


def reader_study(studio: Studio) -> Image.Image:
    """The readings are random numbers, so the scans may be too."""
    folder, rng = studio.folder / "readers", np.random.default_rng(0)
    for number in range(STUDY_PATIENTS):
        tissue = rng.uniform(1, 2, (24, 24, 24))
        for arm in ("full", "denoised"):
            voxels = (tissue * rng.normal(1, 0.05, tissue.shape)).astype(np.float32)
            scan = petdenoise.Scan(voxels, axial_affine((8.0, 8.0, 8.0)), SUV_UNITS)
            petdenoise.write_scan(scan, folder / arm / f"p{number}.nii")
    run("study", "create", folder / "full", folder / "denoised", "--out", folder / "study", "--seed", 0)
    with (folder / "study" / "key.csv").open(encoding="utf-8-sig") as file:
        key = list(csv.DictReader(file))
    foci = {entry["case"]: rng.permutation(5)[: rng.integers(4)] for entry in key}
    rows = []
    for reader, entry in ((reader, entry) for reader in ("reader_1", "reader_2", "reader_3") for entry in key):
        row = {"reader": reader, "series": entry["series"], "quality": rng.choice([3, 4, 5], p=[0.2, 0.55, 0.25])}
        places = [{"x_mm": 0, "y_mm": 0, "z_mm": 30 * each - 60} for each in foci[entry["case"]] if rng.random() < 0.9]
        marks = [place | {"organ": "liver", "certainty": "definite"} for place in places]
        rows += [row | mark for mark in marks or [{"certainty": "none"}]]
    columns = "reader", "series", "quality", "x_mm", "y_mm", "z_mm", "organ", "certainty"
    write_table(folder / "sheet.csv", rows, columns)
    key_alone = shutil.copy(folder / "study" / "key.csv", folder)
    run("study", "analyse", key_alone, folder / "sheet.csv", "--out", folder / "results")
    return top_of(studio.open(folder / "results" / "report.html"), ".table + .table")


def node_status(studio: Studio) -> Image.Image:
    """A series that is corrected, one of a child and one that is cut short, with one of two destinations down."""
    run("simulate", cohort := studio.folder / "node", "--count", 3, "--voxel", 6, "--lesions", 2, "--dicom")
    corrected, child, short = ([*map(dcmread, sorted(each.glob("*.dcm")))] for each in sorted(cohort.glob("full/*")))
    contexts, spool = [build_context(PetImage)], studio.folder / "spool"
    handlers = [(evt.EVT_C_STORE, lambda _: 0)]
    archive = AE("ARCHIVE").start_server((LOOPBACK, 0), False, contexts=contexts, evt_handlers=handlers)
    with socket.socket() as down:
        down.bind((LOOPBACK, 0))  # It never listens.
        ports = {"ARCHIVE": archive.server_address[1], "RESEARCH": down.getsockname()[1]}
        options = {"spool": str(spool), "port": _free_port(), "status_port": _free_port(), "quiet_seconds": "2"}
        forward = [f"{title}@{LOOPBACK}:{port}" for title, port in ports.items()]
        with service.running(load_settings(None, options | {"forward": forward, "min_free_gb": "0"})):
            page = studio.open(f"http://{LOOPBACK}:{options['status_port']}/")

            def send(images: list[Dataset], until: str, **changes: str) -> None:
                association = AE("PET1").associate(LOOPBACK, int(options["port"]), contexts, ae_title="PETDENOISE")
                for image in images:
                    image.update(changes)
                    association.send_c_store(image)
                association.release()
                _reload_until(page, until)

            send(corrected, "The result was delivered to ARCHIVE")
            send(corrected, "Alerts", PatientWeight="82")
            send(child, "Out of the model", PatientAge="012Y")
            send(short[:-2], "Incomplete")
            # In place of this run's temporary folder, the one of the site guide.
            page.set_content(page.content().replace(str(spool), "/var/lib/petdenoise"))
            picture = top_of(page, "h2:text('Destinations') + *")
    archive.shutdown()
    return picture


def _free_port() -> str:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return str(probe.getsockname()[1])


def _reload_until(page: Page, text: str) -> None:
    end = time.monotonic() + _PATIENCE_S
    while text not in (shown := page.inner_text("body")):
        if time.monotonic() > end:
            raise SystemExit(f"The status page never said {text!r}:\n{shown}")
        time.sleep(1)
        page.reload()


_OF_REPORTS = evidence, archive_summary, viewer, reading, evaluation, dynamic, qualify_phantom, qualify_patients
PICTURES: dict[Path, Callable[[Studio], Image.Image]] = {
    **{Path(f"{make.__name__}.png"): make for make in (demo, real)},
    **{
        Path("pictures", f"{make.__name__.replace('_', '-')}.webp"): make
        for make in (*_OF_REPORTS, reader_study, node_status)
    },
}


def main() -> None:
    names = {path.stem: path for path in PICTURES}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="the public scans")
    parser.add_argument("--out", type=Path, default=ROOT / "docs", help="default: docs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - names.keys():
        parser.error(f"{min(unknown)} is no picture: give {', '.join(names)}")
    (arguments.out / "pictures").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_OFFLINE)
        studio = Studio(browser, Path(folder), arguments.data)
        for name in dict.fromkeys(arguments.names or names):
            picture = PICTURES[names[name]](studio).convert("RGB")
            picture.save(arguments.out / names[name], quality=75, method=6, optimize=True)
            print(f"Wrote {names[name]}", flush=True)


if __name__ == "__main__":
    main()
