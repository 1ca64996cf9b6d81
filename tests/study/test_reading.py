"""A study that is read in the browser, and its server."""

import json
import re
import shutil
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from ipaddress import ip_address
from urllib.parse import urlsplit

import nibabel
import numpy as np
import pytest
from playwright.sync_api import expect

from browsing import black_spots, nearest_letters, numbers_in, opened, stored_as
from evaluation.scenes import AFFINE, SPACING, organs, rows, save, sphere
from petdenoise.cli import main
from petdenoise.http_server import with_certificate
from petdenoise.scans import Scan, new_dicom_source, write_scan
from petdenoise.scans.geometry.orientation import patient_position
from petdenoise.study.browser.protocol import settle_protocol
from petdenoise.study.browser.server import StudyServer
from petdenoise.study.key import read_key
from petdenoise.study.layout import series_by_round

# Millimetres from the first voxel, as (z, y, x).
RIGHT, LEFT, LOW = (63, 63, 49), (72, 105, 161), (21, 70, 140)
# How each patient is stored, and their lesions in the reference and in the arm. Jansen lay prone and feet first.
PATIENTS = {
    "Jansen": (((0, 1, 2), (-1, -1, 1)), [RIGHT, LEFT], [RIGHT]),
    "Okafor": (((2, 0, 1), (1, -1, 1)), [LEFT], [LEFT, LOW]),
    "Tanaka": (((1, 0, 2), (1, -1, -1)), [], []),
}
INSIDE, BESIDE = [49, 63, 63], [-200, 63, 63]
COMPLETE = {"quality": 4, "no_focus": True}


def position_of(place):
    return patient_position(AFFINE, np.divide(place, SPACING))


@pytest.fixture(scope="module")
def created(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for patient, (axes, *arms) in PATIENTS.items():
        for folder, places in zip(("full", "denoised"), arms, strict=True):
            suv = (organs() > 0) + sum(9.0 * sphere(place, 7) + 6.0 * sphere(place, 14) for place in places)
            voxels, affine = stored_as(np.float32(2445 * suv), AFFINE, *axes)
            source = new_dicom_source(voxels.shape, affine, patient=patient, description=folder)
            write_scan(Scan(voxels, affine, "BQML", source), root / folder / patient)
        save(root / "ct" / f"{patient}.nii", np.where(organs() > 0, 40, -1000))
    words = [root / "full", root / "denoised", "--ct", root / "ct", "--out", root / "study", "--repeats", 0]
    assert main(["study", "create", *map(str, words), "--seed", "0"]) == 0
    return root / "study"


@pytest.fixture
def study(created, tmp_path):
    return shutil.copytree(created, tmp_path / "study")


@contextmanager
def command(study, *options):
    """`study serve`, which is killed at the end. Yields the readers' links."""
    words = [sys.executable, "-m", "petdenoise", "study", "serve", study, "--port", "0", *options]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            lines = []
            for line in server.stdout:
                lines.append(line)
                if line.startswith("Ctrl-C"):
                    break
            yield re.findall(r"http://127\.0\.0\.1:\S+", "".join(lines))
        finally:
            server.kill()


@contextmanager
def serving(study, port=0, tls=None, **settings):
    protocol = settle_protocol(study, **settings)
    with StudyServer(study, series_by_round(study), protocol, ip_address("127.0.0.1"), port, tls) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield list(server.links.values())
        finally:
            server.shutdown()


def ask(address, message=None, context=None):
    """The status, and the body or what its JSON holds."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        response = opener.open(address, None if message is None else json.dumps(message).encode())
    except urllib.error.HTTPError as error:
        response = error
    with response:
        body = response.read()
        return response.status, json.loads(body) if "json" in response.headers["Content-Type"] else body


def answer(link, progress, finish=True, **given):
    return ask(f"{link}answer", progress | {"answer": given, "finish": finish})


def wait_for_series(page, place):
    expect(page.get_by_text(place)).to_be_visible()
    expect(page.locator("main > form:not([inert])")).to_be_visible()


def mark_what_shows(page):
    """The organ that is chosen tells on which labelled side the spot was seen."""
    for number, spot in enumerate(black_spots(page, "projection"), start=1):
        page.mouse.dblclick(*spot)
        assert numbers_in(page, "values") == pytest.approx([16, 40], abs=0.1)
        organ = {"R": "liver", "L": "spleen"}[nearest_letters(page, "projection", spot)[0]]
        page.get_by_label(f"Organ of focus {number}").select_option(organ)
        page.get_by_label(f"Certainty of focus {number}").select_option("definite")
    if not page.locator("main form li").count():
        page.get_by_label("No focus").check()
    page.get_by_label("4 good").check()
    expect(page.get_by_text("Saved", exact=True)).to_be_visible()


def finish(page):
    page.get_by_role("button", name="Finish this series").click()


def test_clicks_on_two_days_give_the_planted_counts(browser, study, tmp_path):
    key = read_key(study / "key.csv")
    (study / "key.csv").rename(tmp_path / "key.csv")
    halfway = next(entry for entry in key[:3] if entry.case < 3)
    places = [f"Round {entry.round}, series {entry.series[-1]} of 3: {entry.series}" for entry in key]
    with command(study, "--pause-days", "0") as (link, _), opened(browser, link) as page:
        page.get_by_role("button", name="Go to the images").click()
        for entry, place in zip(key, places, strict=True):
            wait_for_series(page, place)
            finish(page)
            expect(page.get_by_text("Mark a focus, or tick “No focus”. Score the image quality.")).to_be_visible()
            mark_what_shows(page)
            if entry == halfway:
                break
            finish(page)
    with command(study) as (same, _), opened(browser, same) as page:
        assert same.split("/")[3] == link.split("/")[3]
        for entry, place in list(zip(key, places, strict=True))[key.index(halfway) :]:
            wait_for_series(page, place)
            if entry != halfway:
                mark_what_shows(page)
            finish(page)
        expect(page.get_by_text("You have read every series")).to_be_visible()

    # The other reader types the sheet.
    for number in (1, 2):
        lines = ["reader,series,quality,x,y,z,certainty"]
        for entry in (each for each in key if each.round == number):
            planted = list(PATIENTS.values())[entry.case - 1][1 + (entry.arm != "Reference")]
            cells = ["{},{},{},definite".format(*position_of(place)) for place in planted] or [",,,none"]
            lines += [f"reader_2,{entry.series},4,{each}" for each in cells]
        (study / "readers" / f"round-{number}" / f"reader-2-round-{number}.csv").write_text("\n".join(lines))
    (tmp_path / "key.csv").rename(study / "key.csv")
    assert main(["study", "analyse", str(study), "--out", str(tmp_path / "out")]) == 0
    lesions = rows(tmp_path / "out" / "lesions.csv")
    for reader in ("reader_1", "reader_2"):
        assert Counter(row["outcome"] for row in lesions if row["reader"] == reader) == {"TP": 2, "FN": 1, "FP": 1}
    clicked = {(row["case"], row["outcome"]): row for row in lesions if row["reader"] == "reader_1"}
    for which, place in {("1", "TP"): RIGHT, ("1", "FN"): LEFT, ("2", "TP"): LEFT, ("2", "FP"): LOW}.items():
        assert [float(clicked[which][f"{axis}_mm"]) for axis in "xyz"] == pytest.approx(position_of(place), abs=3.6)
        assert clicked[which]["organ"] == ("liver" if place == RIGHT else "spleen")
    seconds = [row["reading_seconds"] for row in rows(tmp_path / "out" / "readings.csv") if row["reader"] == "reader_1"]
    assert len(seconds) == 6 and min(map(float, seconds)) > 0
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Seconds for each series" in report and "unread" not in report


def test_an_answer_waits_for_a_server_that_is_down_and_an_old_window_stops(browser, study):
    settings = {"tasks": ["amyloid", "confidence", "foci"], "organs": ["<i>rib, liver"]}
    with ExitStack() as stack:
        with serving(study, **settings) as (link, _):
            page, port = stack.enter_context(opened(browser, link)), urlsplit(link).port
            page.get_by_role("button", name="Go to the images").click()
            wait_for_series(page, "series 1 of 3")
        page.get_by_label("Positive").check()
        page.get_by_label("0: surely no disease").fill("85")
        page.get_by_label("Notes").fill("=1+1")
        page.get_by_role("button", name="Mark at the cross").click()
        page.get_by_label("Organ of focus 1").select_option("<i>rib")
        expect(page.get_by_text("Not saved")).to_be_visible()
        with serving(study, port):
            expect(page.get_by_text("Saved", exact=True)).to_be_visible()
            kept = ask(f"{link}open", {})[1]["answer"]
            assert (kept["amyloid"], kept["confidence"], kept["notes"]) == ("positive", 85, "=1+1")
            assert [focus["organ"] for focus in kept["foci"]] == ["<i>rib"]
            page.get_by_label("Negative").click()  # The page stops at once, so the tick does not stay.
            page.get_by_role("button", name="Go on in this window").click()
            expect(page.get_by_label("Positive")).to_be_checked()


def test_many_marks_take_one_answer_and_one_beside_the_patient_is_removed(browser, study):
    with serving(study) as (link, _), opened(browser, link) as page:
        page.get_by_role("button", name="Go to the images").click()
        wait_for_series(page, "series 1 of 3")
        box = page.locator(".axial canvas").bounding_box()
        for across, down in ((0.4, 0.5), (0.5, 0.5), (0.5, 0.5), (0.6, 0.5), (0.7, 0.5), (0.02, 0.02)):
            page.mouse.dblclick(box["x"] + across * box["width"], box["y"] + down * box["height"])
        expect(page.get_by_text("A mark lay outside the patient, and was removed.")).to_be_visible()
        page.get_by_label("Remove focus 4").click()
        page.get_by_label("Organ of focus 2").select_option("liver")
        page.get_by_label("Certainty of focus 2").select_option("suspicious")
        page.get_by_role("button", name="Make the 2 blank foci liver, suspicious").click()
        page.get_by_label("2 poor").check()
        page.get_by_role("button", name="Finish this series").dblclick()
        wait_for_series(page, "series 2 of 3")
    sheet = rows(study / "answers" / "reader_1.csv")
    assert [(row["organ"], row["certainty"]) for row in sheet] == [("liver", "suspicious")] * 3


def test_nothing_that_a_reader_receives_tells_the_arm_or_the_patient(study):
    received, lengths = b"", set()
    with serving(study, pause_days=0) as (link, _):
        received += ask(link)[1]
        _, progress = ask(f"{link}open", {})
        while progress["series"]:
            _, images = ask(f"{link}images/{progress['series']}")
            received += json.dumps(progress).encode() + images[:4100]
            lengths.add(len(images))
            _, progress = answer(link, progress, **COMPLETE)
    assert not re.search(rb"(?i)jansen|okafor|tanaka|denois|reference|\barm\b|\bcase\b", received)
    assert len(lengths) == 1


def test_a_link_gives_its_reader_s_present_series_and_nothing_else(study):
    first, second = (entry.series for entry in read_key(study / "key.csv")[:2])
    with serving(study) as (link, other):
        root = link.rsplit("/", 2)[0]
        for address in (f"{root}/", f"{root}/key.csv", f"{link}key.csv", f"{link}../key.csv", f"{link[:-2]}/"):
            assert ask(address)[0] == 404
        assert [ask(f"{link}images/{code}")[0] for code in (first, second, "key.csv")] == [200, 409, 409]
        assert ask(link[:-1])[0] == 200
        answer(link, ask(f"{link}open", {})[1], **COMPLETE)
        assert [ask(f"{each}images/{first}")[0] for each in (link, other)] == [409, 200]
    with serving(study, new_links=[1]) as (renewed, kept):
        assert [ask(f"{renewed.rsplit('/', 2)[0]}/{each.split('/')[3]}/")[0] for each in (link, other)] == [404, 200]
        assert ask(f"{renewed}open", {})[1]["series"] == second and kept.endswith(other[-33:])
    assert (study / "answers" / "protocol.json").stat().st_mode & 0o077 == 0


def test_a_series_is_finished_only_when_complete_and_only_once(study):
    focus = {"position": INSIDE, "organ": "liver", "certainty": "definite"}
    with serving(study) as (link, _):
        _, start = ask(f"{link}open", {})
        incomplete = [
            {"quality": 4},
            {"no_focus": True},
            {"quality": 4, "foci": [focus | {"certainty": None}]},
            COMPLETE | {"foci": [focus]},
            {"quality": 4, "foci": [focus, focus | {"position": BESIDE}]},
        ]
        for given in incomplete:
            _, progress = answer(link, start, **given)
            assert progress["finished"] == 0
        assert (progress["refused"], progress["answer"]["foci"]) == ([BESIDE], [focus])
        assert answer(link, start, quality=6)[0] == 400
        assert not list(study.glob("answers/*.csv"))
        assert [answer(link, start, quality=score, foci=[focus] * 300)[1]["finished"] for score in (4, 1)] == [1, 1]
    sheet = rows(study / "answers" / "reader_1.csv")
    assert (len(sheet), sheet[0]["quality"]) == (300, "4")


def test_round_2_waits_for_the_pause(study):
    with serving(study) as (link, _):
        _, progress = ask(f"{link}open", {})
        for _ in range(3):
            _, progress = answer(link, progress, **COMPLETE)
        assert (progress["series"], progress["opens"]) == (None, str(date.today() + timedelta(28)))
        record = study / "answers" / "reader_1.json"
        record.write_text(record.read_text().replace(str(date.today()), str(date.today() - timedelta(28))))
        assert ask(f"{link}open", {})[1]["series"].endswith("2-001")


@pytest.mark.parametrize(
    ("options", "spoil", "message"),
    [
        (["--tasks", "amyloid"], None, "cannot change, as a reader has finished a series"),
        (["--pause-days", "-1"], None, "cannot be -1"),
        (["--new-link", "3"], None, "names no reader"),
        (["--port", "70000"], None, "cannot be listened on"),
        ([], lambda text: text[:-9], "reader_1.json: is damaged"),
        ([], lambda text: text.replace('"format": 1', '"format": 2'), "newer petdenoise"),
    ],
)
def test_the_server_does_not_start_on_a_mistake(options, spoil, message, study, capsys):
    with serving(study) as (link, _):
        answer(link, ask(f"{link}open", {})[1], **COMPLETE)
    if spoil:
        (record := study / "answers" / "reader_1.json").write_text(spoil(record.read_text()))
    assert main(["study", "serve", str(study), "--port", "0", *options]) == 1
    assert message in capsys.readouterr().err


def test_a_new_link_ends_the_old_one_on_a_server_that_still_runs(study):
    with serving(study) as (old, other):
        assert main(["study", "serve", str(study), "--new-link", "1", "--port", str(urlsplit(old).port)]) == 1
        assert ask(f"{old}open", {})[0] == 200
        with serving(study, new_links=[1]) as (new, _):
            assert [ask(f"{link}open", {})[0] for link in (old, new, other)] == [404, 200, 200]


def test_a_mark_that_the_browser_kept_does_not_stop_a_stricter_analysis(study, tmp_path):
    on_the_skin = [np.flatnonzero(organs().any(axis=(0, 1)))[0] * SPACING[2] - 10, *INSIDE[1:]]
    focus = {"position": position_of(on_the_skin[::-1]), "organ": "skin", "certainty": "definite"}
    with serving(study, pause_days=0) as (link, _):
        _, progress = ask(f"{link}open", {})
        while progress["series"]:
            _, progress = answer(link, progress, quality=4, foci=[focus])
            assert not progress["refused"]
    assert main(["study", "analyse", str(study), "--match-mm", "3", "--out", str(tmp_path / "out")]) == 0


def test_a_certificate_encrypts_the_links(study, tmp_path, program):
    pem = tmp_path / "server.pem"
    words = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    words += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *words, "-keyout", tmp_path / "key.pem", "-out", pem], check=True)
    with serving(study, tls=with_certificate(pem, tmp_path / "key.pem")) as (link, _):
        assert link.startswith("https://") and ask(link, context=ssl.create_default_context(cafile=pem))[0] == 200


@pytest.mark.parametrize("affine", [np.diag([3.5, 3.5, 3, 1]), None])
def test_a_file_that_gives_no_sides_is_not_shown_with_sure_ones(affine, tmp_path):
    for folder in ("full", "ai"):
        (tmp_path / folder).mkdir()
        nibabel.Nifti1Image(np.float32(organs().T), affine).to_filename(tmp_path / folder / "p1.nii")
    assert main(["study", "create", str(tmp_path / "full"), str(tmp_path / "ai"), "--out", str(tmp_path / "s")]) == 0
    with serving(tmp_path / "s") as (link, _):
        _, images = ask(f"{link}images/{ask(f'{link}open', {})[1]['series']}")
    assert json.loads(images[4:4100])["sidesKnown"] == (affine is not None)
