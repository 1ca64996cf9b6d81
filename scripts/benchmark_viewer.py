"""How long the viewer takes to open a whole body from a file, and to draw. It needs chromium and `make data`.

    python scripts/benchmark_viewer.py

The times are the processor's in the page's main thread. The public scan is also enlarged to a modern scanner's voxels.
"""

import shutil
import tempfile
import time
from pathlib import Path

import jinja2
import numpy as np
from playwright.sync_api import Browser, sync_playwright
from scipy import ndimage

from petdenoise.measures.body import body_box
from petdenoise.reporting.viewer import ViewerImages, viewer_script
from petdenoise.scans import read_scan, to_suv
from petdenoise.scans.geometry.orientation import as_axial, axial_affine

SCAN = Path(__file__).resolve().parents[2] / "shared" / "data" / "whole_body_fdg"
PAGE = '{% extends "base.html" %}{% import "viewer.html" as v %}{% block content %}{{ v.viewer("i.js") }}{% endblock %}'
STEPS = 20


def measure(browser: Browser, images: ViewerImages, folder: Path) -> str:
    started = time.process_time()
    images.write(folder / "i.js")
    figures = [f"written in {time.process_time() - started:.2f} s", f"{(folder / 'i.js').stat().st_size / 1e6:.0f} MB"]
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def clock(name: str) -> float:
        page.evaluate("new Promise(requestAnimationFrame)")
        return next(
            each["value"] for each in devtools.send("Performance.getMetrics")["metrics"] if each["name"] == name
        )

    page.goto((folder / "page.html").as_uri())
    page.locator(".viewer.open").focus(timeout=120_000)
    figures.append(f"opens in {clock('ProcessTime'):.2f} s")
    for action, key in {"slice": "ArrowUp", "new angle": "ArrowLeft"}.items():
        started = clock("TaskDuration")
        for _ in range(STEPS):
            page.keyboard.press(key)
            ended = clock("TaskDuration")
        figures.append(f"{action} {1000 * (ended - started) / STEPS:.0f} ms")
    figures.append(page.locator("[data-part=note]").inner_text())
    page.close()
    return "; ".join(figures)


def main() -> None:
    scan = to_suv(read_scan(SCAN))
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    voxels, rng = voxels[body_box(voxels)], np.random.default_rng(0)
    templates = jinja2.Environment(loader=jinja2.PackageLoader("petdenoise.reporting"), autoescape=True)
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        Path(name, "page.html").write_text(templates.from_string(PAGE).render(script=viewer_script()), "utf-8")
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for size in (spacing, (2.8, 2.73, 2.73), (3.0, 1.65, 1.65)):
            smooth = ndimage.zoom(voxels, np.divide(spacing, size), order=0)
            volumes = {title: smooth * (0.8 + 0.4 * rng.random(smooth.shape, np.float32)) for title in ("A", "B")}
            print(
                smooth.shape, measure(browser, ViewerImages(volumes, axial_affine(size), "SUV"), Path(name)), flush=True
            )


if __name__ == "__main__":
    main()
