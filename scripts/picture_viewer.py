"""Make the manual's pictures of the viewer, from the public whole-body scan. It needs chromium and `make data`.

python scripts/picture_viewer.py
"""

import io
import shutil
import tempfile
import threading
from ipaddress import ip_address
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, sync_playwright

from petdenoise.cli import main as petdenoise
from petdenoise.study.browser.protocol import settle_protocol
from petdenoise.study.browser.server import StudyServer
from petdenoise.study.layout import series_by_round

ROOT = Path(__file__).resolve().parents[1]
SCAN = ROOT.parent / "shared" / "data" / "whole_body_fdg"
WIDTH = 1200
# Where the sarcoma lies in the projection, as shares of its width and height.
SARCOMA = (0.64, 0.87)


def run(*words: object) -> None:
    if petdenoise(list(map(str, words))):
        raise SystemExit(1)


def keep(screenshot: bytes, name: str) -> None:
    Image.open(io.BytesIO(screenshot)).convert("RGB").save(ROOT / "docs" / "pictures" / name, quality=75, method=6)


def reading(page: Page, folder: Path) -> None:
    run("study", "create", SCAN, folder / "denoised", "--out", study := folder / "study", "--seed", 0)
    with StudyServer(study, series_by_round(study), settle_protocol(study), ip_address("127.0.0.1"), 0, None) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(next(iter(server.links.values())))
        page.get_by_role("button", name="Go to the images").click()
        page.get_by_label("4 good").check()
        projection = page.locator(".projection canvas")
        box = projection.bounding_box()
        projection.dblclick(position={"x": SARCOMA[0] * box["width"], "y": SARCOMA[1] * box["height"]})
        page.get_by_label("Organ of focus 1").select_option("soft tissue")
        page.get_by_label("Certainty of focus 1").select_option("definite")
        page.get_by_text("Saved", exact=True).wait_for()
        keep(page.screenshot(), "reading.webp")
        server.shutdown()


def report(page: Page, folder: Path) -> None:
    page.goto((folder / "denoised" / "petdenoise-report" / "report.html").as_uri())
    page.get_by_role("link", name="Hot spot 1").first.click()
    page.mouse.move(0, 0)
    keep(page.locator(".viewer.open:focus").screenshot(), "viewer.webp")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        folder = Path(name)
        run("denoise", SCAN, folder / "denoised", "--report")
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for picture in (report, reading):
            picture(browser.new_page(viewport={"width": WIDTH, "height": 720}), folder)


if __name__ == "__main__":
    main()
