"""The viewer shows each value at its place in the patient."""

import json
import struct

import jinja2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

from browsing import AXIS_ORDERS, black_spots, nearest_letters, numbers_in, opened, picture_of, stored_as, text_of
from petdenoise.reporting.viewer import ViewerImages, viewer_script
from petdenoise.reporting.viewer import images as packing
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import axial_affine, patient_position

SHAPE, AFFINE = (24, 32, 40), axial_affine((3.0, 4.0, 4.0))
# Towards the head, the front and the patient's left.
HOT = (18, 8, 30)
PAGE = """{% extends "base.html" %}{% import "viewer.html" as view %}{% block content %}
{% call view.link(position, "1") %}Go{% endcall %}{{ view.viewer("images.js") }}{% endblock %}"""


def patient(hot=8.0):
    voxels = np.ones(SHAPE, np.float32)
    voxels[tuple(slice(at - 1, at + 2) for at in HOT)] = 0.9 * hot
    voxels[HOT] = hot
    return voxels


def unpacked(content):
    (length,) = struct.unpack_from("<I", content)
    header = json.loads(content[4 : 4 + length])
    steps = np.frombuffer(content, "<f2", offset=4 + length).astype(float) * 2**24
    steps -= 1024 * np.sign(steps)
    size = np.prod(header["shape"])
    return header, steps[:size].reshape(header["shape"]) * header["step"]


@given(st.sampled_from(AXIS_ORDERS), st.floats(-30, 30), st.floats(-9, 9), st.sampled_from([10**6, 8000]))
def test_any_axis_order_tilt_and_scale_keep_each_value_at_its_place(axes, degrees, exponent, most_voxels):
    tilt = np.eye(4)
    tilt[:3, :3] = Rotation.from_euler("x", degrees, degrees=True).as_matrix()
    voxels, affine = stored_as(patient() * np.float32(10**exponent), tilt @ AFFINE, *axes)
    header, shown = unpacked(ViewerImages({"PET": voxels}, affine, "").packed(most_voxels))
    assert header["reduced"] == (shown.size < voxels.size) == (most_voxels < voxels.size)
    rise = shown - shown.min()
    centre = np.tensordot(np.indices(shown.shape), rise, 3) / rise.sum()
    expected = patient_position(tilt @ AFFINE, HOT)
    assert np.dot(header["toPatient"], [*centre, 1]) == pytest.approx(expected, abs=1.5 if header["reduced"] else 0.01)
    assert shown.mean() == pytest.approx(voxels.mean(), rel=1e-3)
    if not header["reduced"]:
        np.testing.assert_allclose(shown, patient() * 10**exponent, rtol=5e-4, atol=header["step"] / 2)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_scan_with_nothing_in_it_is_packed(value):
    header, shown = unpacked(ViewerImages({"PET": np.full((1, 3, 2), value, np.float32)}, AFFINE, "SUV").packed(100))
    assert header["top"] > 0 and np.isfinite(shown).all()


def test_the_length_does_not_depend_on_the_noise():
    noisy = patient() * np.random.default_rng(0).gamma(4, 0.25, SHAPE).astype(np.float32)
    assert len({len(ViewerImages({"PET": each}, AFFINE, "").packed(10**6)) for each in (patient(), noisy)}) == 1


def page_of(folder, images):
    if images:
        images.write(folder / "images.js")
    templates = jinja2.Environment(loader=jinja2.PackageLoader("petdenoise.reporting"), autoescape=True)
    text = templates.from_string(PAGE).render(script=viewer_script(), position=patient_position(AFFINE, HOT))
    (folder / "page.html").write_text(text, encoding="utf-8")
    return (folder / "page.html").as_uri()


def go_to_the_focus(page):
    expect(page.locator(".viewer.open")).to_be_visible()
    page.get_by_role("link", name="Go").click()
    page.mouse.move(0, 0)


def set_window(page, top):
    page.get_by_label("Window 0 to").fill(str(top))
    page.keyboard.press("Enter")


def test_every_pane_labels_the_focus_s_side_and_a_click_finds_it(browser, tmp_path):
    voxels, affine = stored_as(patient(), AFFINE, (2, 0, 1), (-1, 1, -1))
    with opened(browser, page_of(tmp_path, ViewerImages({"PET": voxels}, affine, "SUV"))) as page:
        go_to_the_focus(page)
        letters = {"axial": ("L", "A"), "coronal": ("L", "H"), "sagittal": ("A", "H"), "projection": ("L", "H")}
        for pane, expected in letters.items():
            (spot,) = black_spots(page, pane)
            assert nearest_letters(page, pane, spot) == expected
            page.mouse.move(*spot)
            assert (text_of(page, "values"), numbers_in(page, "position")) == ("SUV: 8.00", [120, 32, 54])
        for expected in "ALA":
            for _ in range(9):
                page.keyboard.press("ArrowLeft")
            (spot,) = black_spots(page, "projection")
            assert nearest_letters(page, "projection", spot)[0] == expected
        page.keyboard.press("PageDown")
        page.mouse.click(*spot)
        page.mouse.move(0, 0)
        assert numbers_in(page, "position") == pytest.approx([120, 32, 54], abs=4)


def test_the_keys_and_the_wheel(browser, tmp_path):
    images = ViewerImages({"Original": patient(8), "<b>Result": patient(3)}, AFFINE, "SUV")
    with opened(browser, page_of(tmp_path, images)) as page:
        go_to_the_focus(page)
        set_window(page, 5)
        assert text_of(page, "values") == "SUV: Original 8.00 · <b>Result 3.00"
        assert black_spots(page, "axial") == []
        page.keyboard.press(" ")
        (spot,) = black_spots(page, "axial")
        page.keyboard.press("3")
        pixels, corner = picture_of(page, "axial")
        red, _, blue = pixels[tuple((spot - corner).astype(int)[::-1])]
        assert blue > 2 * int(red) and text_of(page, "scale") == "<b>Result − Original: −1.25 to 1.25 SUV"

        page.keyboard.press("2")
        set_window(page, 2)
        assert len(black_spots(page, "axial")) == 1
        page.mouse.move(*spot)
        page.wait_for_timeout(350)
        scrolled = page.evaluate("scrollY")
        page.mouse.wheel(0, 100)
        expect(page.locator("[data-part=position]")).to_have_text("Pointer at 120, 32, 51 mm")
        for _ in range(3):
            page.keyboard.press("ArrowUp")
        assert (numbers_in(page, "position")[2], page.evaluate("scrollY")) == (60, scrolled)
        assert black_spots(page, "axial") == []

        for key in ("ArrowDown", "ArrowDown", "e", *"+" * 8):
            page.keyboard.press(key)
        (spot,) = black_spots(page, "axial")
        page.mouse.move(*spot)
        assert numbers_in(page, "position") == [120, 32, 54]


def test_ct_of_another_grid_lies_beneath_the_pet(browser, tmp_path):
    fine = axial_affine((2.0, 2.0, 2.0))
    fine[:3, 3] = (-10, -6, 4)
    hounsfield = np.zeros((34, 60, 72), np.float32)
    z, y, x = np.rint(np.linalg.solve(fine, AFFINE @ (*HOT, 1))[:3]).astype(int)
    hounsfield[z - 2 : z + 3, y - 2 : y + 3, x - 2 : x + 3] = -900
    ct = Scan(*stored_as(hounsfield, fine, (1, 2, 0), (1, -1, -1)))
    with opened(browser, page_of(tmp_path, ViewerImages({"PET": patient()}, AFFINE, "SUV", ct=ct))) as page:
        go_to_the_focus(page)
        assert text_of(page, "values") == "SUV: 8.00 · CT −900 HU"
        for pane in ("axial", "coronal", "sagittal"):
            page.keyboard.press("c")
            (in_pet,) = black_spots(page, pane)
            page.keyboard.press("c")
            assert min(np.hypot(*np.subtract(black_spots(page, pane), in_pet).T)) < 1.5
            page.keyboard.press("c")


def test_a_reduced_copy_doubtful_sides_and_a_missing_file_are_stated(browser, tmp_path, monkeypatch):
    with opened(browser, page_of(tmp_path, None)) as page:
        expect(page.get_by_text("Keep the file images.js beside this page")).to_be_visible()
        monkeypatch.setattr(packing, "MOST_VOXELS_IN_A_FILE", 8000)
        page.goto(page_of(tmp_path, ViewerImages({"PET": patient()}, AFFINE, "SUV", sides_known=False)))
        expect(page.get_by_text("This is a reduced copy, in voxels of 8.0 × 8.0 × 6.0 mm")).to_be_visible()
        assert text_of(page, "left", ".axial") == "R?"
