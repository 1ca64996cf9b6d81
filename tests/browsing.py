"""A real browser, and what a person sees and does in the viewer."""

import io
import re
from contextlib import contextmanager
from itertools import permutations, product

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import ndimage

AXIS_ORDERS = list(product(permutations(range(3)), product((1, -1), repeat=3)))
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium(path):
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=_QUIET)


@contextmanager
def opened(browser, address, width=1100, height=700):
    """A page in a new profile. It must throw no error, and ask for nothing beyond its own folder."""
    context, faults = browser.new_context(viewport={"width": width, "height": height}), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    own = (address.rpartition("/")[0], "data:")
    page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
    page.goto(address)
    try:
        yield page
    finally:
        context.close()
    assert faults == []


def stored_as(voxels, affine, order, signs):
    """The same patient with the axes in another order and direction."""
    change = np.diag([0.0, 0.0, 0.0, 1.0])
    for new, (old, sign) in enumerate(zip(order, signs, strict=True)):
        change[old, [new, 3]] = sign, (voxels.shape[old] - 1) * (sign < 0)
    return voxels.transpose(order)[tuple(slice(None, None, sign) for sign in signs)].copy(), affine @ change


def text_of(page, part, within=""):
    _drawn(page)
    return page.locator(f"{within} [data-part={part}]").inner_text()


def numbers_in(page, part):
    return [float(each) for each in re.findall(r"-?[\d.]+", text_of(page, part).replace("−", "-"))]


def picture_of(page, pane):
    """The pane's pixels, and where its corner is in the window."""
    _drawn(page)
    canvas = page.locator(f".{pane} canvas")
    box = canvas.bounding_box()
    return np.array(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB")), np.array([box["x"], box["y"]])


def black_spots(page, pane):
    """The window's x and y of each spot that reaches the top of the inverted grey scale."""
    page.keyboard.press("x")
    pixels, corner = picture_of(page, pane)
    page.keyboard.press("x")
    labels, count = ndimage.label(pixels.max(axis=2) < 10)
    centres = ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))
    return [tuple(corner + centre[::-1] + 0.5) for centre in centres]


def nearest_letters(page, pane, spot):
    """The label of the edge that a spot is nearer to: left or right, and top or bottom."""
    box = page.locator(f".{pane} canvas").bounding_box()
    across = "left" if spot[0] < box["x"] + box["width"] / 2 else "right"
    down = "top" if spot[1] < box["y"] + box["height"] / 2 else "bottom"
    return text_of(page, across, f".{pane}"), text_of(page, down, f".{pane}")


def _drawn(page):
    page.evaluate("new Promise(requestAnimationFrame)")


# What reaches beyond the window, or would have to be scrolled sideways.
_OVERFLOWING = """() => [...document.querySelectorAll("main :is(table, th, td, figure, img, li, p), header")]
    .filter(each => each.getBoundingClientRect().right > document.documentElement.clientWidth + 1
        || each.matches("table") && each.offsetWidth > each.parentElement.clientWidth + 1
        || each.matches("td") && each.scrollWidth > each.clientWidth + 1)
    .map(each => each.textContent.trim().slice(0, 40) || each.tagName)"""
# A4 less the page's margins, and windows on either side of the style's limits.
_LAYOUTS = [("print", 703), ("screen", 480), ("screen", 700), ("screen", 770), ("screen", 1010)]


def overflowing(browser, address):
    """For each layout in which a page does not fit, the first things that stick out."""
    found = {}
    with opened(browser, address if isinstance(address, str) else address.as_uri()) as page:
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        for media, width in _LAYOUTS:
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 900})
            found[media, width] = page.evaluate(_OVERFLOWING)[:3]
    return {layout: things for layout, things in found.items() if things}
