"""A series that is corrected and sent again under its old UIDs, and a spool from an earlier release."""

import copy
import fcntl
import json
import os
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pydicom
import pytest

from node.harness import audit_events, changed, send, values, wait_for
from pet_files import make_series
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.node.spool import Spool

FLAT = b"\1\1" * 16 * 16


def corrected(images, **attributes):
    return changed(copy.deepcopy(images), **attributes)


@pytest.fixture
def delivered(node, series):
    """The images of a series that the archive has."""
    node.start()
    images = series(slices=4)
    send(node.port, images)
    node.reaches("done")
    return images


@pytest.mark.parametrize("correction", [{"PatientID": "OTHER"}, {"SeriesTime": "113000"}, {"PixelData": FLAT}])
def test_a_corrected_series_is_delivered_under_new_uids(node, archive, delivered, correction):
    images = corrected(delivered, **correction)
    assert send(node.port, images[::-1]) == [0] * 4
    node.reaches("done")
    assert archive.sizes() == [4, 4]
    assert len({image.SOPInstanceUID for image in archive.images}) == 8
    for source, result in zip(images, archive.latest(), strict=True):
        assert (result.PatientID, result.SeriesTime) == (source.PatientID, source.SeriesTime)
        np.testing.assert_allclose(values(result), values(source), atol=1)
    assert audit_events(node.folder, "denoised")[-1]["supersedes"] == archive.images[0].SeriesInstanceUID
    assert "OTHER" not in (node.folder / "audit.jsonl").read_text()


def test_one_corrected_image_among_repeats_with_one_image_an_association(node, archive, delivered):
    for image in [*delivered[:2], *corrected(delivered[2:3], PixelData=FLAT), delivered[3]]:
        assert send(node.port, [image]) == [0]
    node.reaches("done")
    assert [np.ptp(image.pixel_array) == 0 for image in archive.latest()] == [False, False, True, False]


def test_half_a_correction_is_never_mixed_with_the_old_images(node, archive, delivered):
    images = corrected(delivered, PixelData=FLAT)
    send(node.port, images[:2])
    node.start(quiet_seconds=0.1)
    node.reaches("failed", reason="2 of 4 images came again")
    assert archive.sizes() == [4]
    send(node.port, images[2:])
    node.reaches("done")
    assert [np.ptp(image.pixel_array) for image in archive.latest()] == [0] * 4


def test_a_correction_with_fewer_images_drops_the_others(node, archive, delivered):
    send(node.port, corrected(delivered[:3], NumberOfSlices=3))
    node.reaches("done")
    assert archive.sizes() == [3, 4]


def test_a_correction_after_a_broken_transfer_may_come_in_any_order(node, archive, series):
    node.start()
    images = series(slices=4)
    send(node.port, images[:2], release=False)
    send(node.port, corrected([images[3], *images[:3]], PatientName="Other"))
    node.reaches("done")
    assert [image.PatientName for image in archive.images] == ["Other"] * 4


def test_images_of_two_patients_are_not_one_series(node, archive, series):
    node.start()
    images = series(slices=4)
    send(node.port, images[:2] + corrected(images[2:], PatientName="Other"))
    node.reaches("failed", reason="differ in PatientName")
    assert not archive.images


def test_a_correction_ends_the_delivery_under_the_wrong_patient(node, archive, series):
    archive.stop()
    node.start()
    images = series(slices=4)
    send(node.port, images)
    node.reaches("sending", reason="cannot be reached")
    send(node.port, corrected(images, PatientID="OTHER"))
    archive.start()
    node.reaches("done")
    assert [image.PatientID for image in archive.images] == ["OTHER"] * 4


def test_a_correction_that_a_kill_left_on_disk_but_out_of_the_queue_still_counts(node, archive, delivered):
    images = corrected(delivered, PatientID="OTHER")
    for path in node.folder.rglob("received/*"):
        changed([pydicom.dcmread(path)], PatientID="OTHER")[0].save_as(path)
    send(node.port, images)
    node.reaches("done")
    assert [image.PatientID for image in archive.latest()] == ["OTHER"] * 4


def test_a_repeat_with_other_windows_is_no_correction(node, archive, delivered):
    revision = node.reaches("done").revision
    assert send(node.port, corrected(delivered[:2], WindowCenter=1, WindowWidth=2)) == [0, 0]
    assert node.reaches("done").revision == revision


def status(node, capsys):
    capsys.readouterr()
    assert main(["serve", "--spool", str(node.folder), "--status", "--json"]) == 0
    return [row for row in json.loads(capsys.readouterr().out) if row["state"] == "alert"]


def test_a_correction_says_so_long_after_and_its_alert_stands_until_cleared(node, archive, series, unchanging, capsys):
    node.start(model=unchanging, keep_hours=0)
    images = series(slices=2)
    for count, weight in enumerate((70, 106, 106, 70), start=1):
        send(node.port, changed(images, PatientWeight=weight))
        wait_for(lambda count=count: len(audit_events(node.folder, "deleted")) == count)
    first, second, repeat, third = archive.images[::2]
    assert [(each.SeriesNumber, each.SeriesDescription) for each in (first, second, third)] == [
        (1001, "Denoised: Low dose"),
        (11001, "Denoised CORRECTED: Low dose"),
        (21001, "Denoised CORRECTED 2: Low dose"),
    ]
    assert repeat == second
    assert f"replaces the series {first.SeriesInstanceUID}. Changed: weight." in second.DerivationDescription
    node.start()
    assert [row["result"] for row in status(node, capsys)] == [first.SeriesInstanceUID, second.SeriesInstanceUID]
    assert "still holds series 1001, which series 11001 (CORRECTED) replaces" in status(node, capsys)[0]["reason"]
    command = shlex.split(*status(node, capsys)[0]["commands"].values())[1:]
    assert (main(command), main(command), status(node, capsys)) == (0, 1, [])


def test_a_correction_under_new_uids_is_known_and_a_mere_copy_is_none(node, archive, delivered):
    for number, weight in ((1, 70), (2, 90)):
        images = corrected(delivered, SeriesInstanceUID=f"1.2.{number}", PatientWeight=weight)
        for image in images:
            image.SOPInstanceUID = f"1.2.{number}.{image.InstanceNumber}"
        send(node.port, images)
        node.reaches(*["done"] * (1 + number))
    assert ["CORRECTED" in image.SeriesDescription for image in archive.images[::4]] == [False, False, True]


def test_a_correction_that_fails_raises_an_alert_too(node, delivered, capsys):
    send(node.port, corrected(delivered[:2], PatientWeight=90))
    node.start(quiet_seconds=0.1)
    node.reaches("failed")
    assert "has no new result" in status(node, capsys)[0]["reason"]


def test_a_rule_with_a_real_model_raises_that_alert_though_the_rest_is_a_test(
    node, series, unchanging, tmp_path, capsys
):
    (config := tmp_path / "node.yaml").write_text(f"model: identity\nrules:\n- tracer: FDG\n  model: {unchanging}")
    node.start(config, model=None)
    send(node.port, images := series(slices=4))
    node.reaches("done")
    send(node.port, corrected(images[:2], PatientWeight=90))
    node.start(config, model=None, quiet_seconds=0.1)
    node.reaches("failed")
    assert "has no new result" in status(node, capsys)[0]["reason"]


def test_no_alert_asks_to_remove_the_only_result_after_a_correction_is_undone(node, archive, delivered, capsys):
    archive.stop()
    send(node.port, corrected(delivered, PatientWeight=90))
    node.reaches("sending", reason="cannot be reached")
    assert len(status(node, capsys)) == 1
    send(node.port, delivered)
    node.reaches("done")
    assert status(node, capsys) == []


def test_a_real_result_is_no_correction_of_a_test(node, archive, delivered, unchanging):
    node.start(model=unchanging)
    main(["serve", "--spool", str(node.folder), "--retry", delivered[0].SeriesInstanceUID])
    node.reaches("done")
    assert [image.SeriesDescription for image in archive.images[::4]] == ["TEST-ONLY: Low dose", "Denoised: Low dose"]
    assert "Denoised" not in archive.images[0].DerivationDescription


@pytest.fixture
def old_spool(node):
    return shutil.copytree(Path(__file__).parents[1] / "stored" / "0.1.0" / "spool", node.folder)


def test_a_spool_of_format_1_goes_on_where_it_was(node, archive, old_spool, tmp_path):
    def images(name):
        folder = make_series(name, shape=(3, 8, 8)).save(tmp_path / name)
        return [pydicom.dcmread(path) for path in sorted(folder.iterdir())]

    with closing(Spool(old_spool)) as spool:
        assert [series.state for series in spool.series()] == ["done", "done", "sending", "waiting"]
        spool.update(*spool.series("sending"), due=0)
    archive.answers = [0x0111]
    node.start(keep_hours=1e9)
    node.reaches("done", "done", "done", "waiting")
    send(node.port, images("e") + changed(images("f"), PatientID="CORRECTED") + images("h")[2:])
    node.reaches(*["done"] * 4)
    assert sorted(image.PatientID for image in archive.images) == ["CORRECTED"] * 3 + ["MRN4711g"] + ["MRN4711h"] * 3


@pytest.mark.parametrize(("release", "left"), [("0.2.1", 2), ("0.3.0", 2), ("0.4.0", 3)])
def test_a_spool_of_format_2_to_4_goes_on_where_it_was(node, archive, tmp_path, release, left):
    """Format 4 knows which archive has the first image, and this is another."""
    shutil.copytree(Path(__file__).parents[1] / "stored" / release / "spool", node.folder)
    with closing(Spool(node.folder)) as spool:
        assert [series.shown_state for series in spool.series()] == ["done", "sending", "waiting"]
        spool.update(*spool.series("sending"), due=0)
    node.start(keep_hours=1e9)
    node.reaches("done", "done", "waiting")
    send(node.port, [pydicom.dcmread(make_series("h", shape=(3, 8, 8)).save(tmp_path / "h") / "002.dcm")])
    assert node.reaches("done", "done", "done").description == "PET WB"
    assert [image.PatientID for image in archive.images] == ["MRN4711g"] * left + ["MRN4711h"] * 3


def test_what_an_older_node_kept_back_is_forwarded_after_the_upgrade(node, archive, second):
    shutil.copytree(Path(__file__).parents[1] / "stored" / "0.3.0" / "spool", node.folder)
    with closing(sqlite3.connect(node.folder / "queue.sqlite")) as queue, queue:
        queue.execute("UPDATE series SET state=iif(state='done', 'skipped', 'failed') WHERE state != 'sending'")
    node.start(keep_hours=1e9, forward=[archive.address, second.address])
    node.reaches("skipped", "failed", "done")
    for each in (archive, second):
        assert sorted(image.PatientID for image in each.originals) == ["MRN4711e"] * 3 + ["MRN4711h"] * 2


def test_a_spool_is_not_upgraded_under_a_running_node(old_spool):
    claim = os.open(old_spool, os.O_RDONLY)
    fcntl.flock(claim, fcntl.LOCK_EX)
    with pytest.raises(InputError, match="older node"):
        Spool(old_spool)
    os.close(claim)
    with closing(sqlite3.connect(old_spool / "queue.sqlite")) as queue:
        assert queue.execute("PRAGMA user_version").fetchone() == (1,)
