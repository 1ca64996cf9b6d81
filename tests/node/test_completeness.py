"""No part of a series reaches the archive as if it were whole."""

import pytest

from node.harness import audit_events, changed, send, wait_for
from pet_files import denoise, read_slices
from petdenoise.cli import main


def accept(node, uid):
    return main(["serve", "--spool", str(node.folder), "--accept", uid])


def test_a_series_without_a_count_is_marked_and_replaced_by_what_follows(node, archive, series):
    node.start(quiet_seconds=0.1)
    images = changed(series(), NumberOfSlices=None)
    send(node.port, images[:4])
    first = node.reaches("done")
    assert {image.SeriesDescription for image in archive.images} == {"TEST-ONLY MAY BE INCOMPLETE (4 images): Low dose"}
    send(node.port, images[4:])
    node.reaches("done")
    assert archive.sizes() == [4, 6]
    assert "(6 images)" in archive.images[-1].SeriesDescription
    assert audit_events(node.folder, "denoised")[-1]["supersedes"] == first.result


def test_more_images_than_declared_confirm_nothing(node, archive, series):
    node.start()
    images = changed(series(), NumberOfSlices=4)
    send(node.port, images[:4])
    node.reaches("done")
    send(node.port, images[4:])
    wait_for(lambda: node.reaches("waiting").released)
    node.start(quiet_seconds=0.1)
    node.reaches("done")
    assert "CORRECTED MAY BE INCOMPLETE (6 images)" in archive.images[-1].SeriesDescription


@pytest.mark.parametrize("aborted", [0, 1])
def test_without_a_count_one_aborted_association_of_two_holds_the_series_back(node, archive, series, aborted):
    node.start()
    images = changed(series(slices=8), NumberOfSlices=None)
    for number, part in enumerate((images[:3], images[3:6])):
        send(node.port, part, release=number != aborted)
    node.start(quiet_seconds=0.1)
    node.reaches("failed", reason="cut off")
    assert not archive.images
    send(node.port, images)
    node.reaches("done")
    assert archive.sizes() == [8]


def test_slices_that_each_have_a_series_uid_are_not_denoised_one_by_one(node, archive, series):
    node.start(quiet_seconds=0.1)
    send(node.port, changed(series(), NumberOfSlices=None)[:1])
    node.reaches("failed", reason="single slice")
    assert not archive.images


def test_a_cropped_series_can_be_accepted_and_then_equals_the_commands_result(
    node, archive, series, tmp_path, unchanging
):
    node.start(quiet_seconds=0.1, model=unchanging)
    images = series()
    send(node.port, images[1:4])
    assert accept(node, node.reaches("failed", reason="accept it").uid) == 0
    node.reaches("done")
    for number in (1, 5, 6):
        (tmp_path / "series-1" / f"0000{number}.dcm").unlink()
    assert denoise(tmp_path / "series-1", tmp_path / "out") == 0
    assert archive.images == read_slices(tmp_path / "out")

    # The operator's word was for those three images.
    send(node.port, images[4:5])
    node.reaches("failed", reason="4 of 6")
    assert accept(node, "1.2.3") == 1


def test_a_gap_cannot_be_accepted(node, archive, series):
    node.start(quiet_seconds=0.1)
    images = series()
    send(node.port, images[:2] + images[3:])
    accept(node, node.reaches("failed", reason="5 of 6").uid)
    node.reaches("failed", reason="a slice is missing")
    assert not archive.images


def test_a_rule_takes_cropped_series_marked_unless_their_sender_was_cut_off(node, archive, series, tmp_path):
    (tmp_path / "node.yaml").write_text("rules: [{description: low, cropped: true}]")
    node.start(tmp_path / "node.yaml", quiet_seconds=0.1)
    images = series()[:4]
    send(node.port, images, release=False)
    node.reaches("failed", reason="cut off")
    send(node.port, images)
    node.reaches("done")
    assert [image.SeriesDescription for image in archive.images] == [
        "TEST-ONLY MAY BE INCOMPLETE (4 images): Low dose"
    ] * 4
