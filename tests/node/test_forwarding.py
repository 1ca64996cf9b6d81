"""What is not denoised reaches every destination as it came, once, and never goes back."""

import copy

import numpy as np
import pytest
from pydicom import Dataset, uid
from pynetdicom.dsutils import encode

from node.harness import EXPLICIT, IMPLICIT, as_ct, audit_events, changed, send, wait_for
from petdenoise.cli import main
from petdenoise.node.admin import status_rows


def with_private_sequence(images):
    for image in images:
        item = Dataset()
        item.private_block(0x29, "ACME", create=True).add_new(1, "OB", b"\1\2")
        image.private_block(0x29, "ACME", create=True).add_new(2, "SQ", [item])
    return images


def uids(images):
    return sorted(image.SOPInstanceUID for image in images)


def test_a_ct_a_skipped_and_a_failed_series_arrive_byte_for_byte(node, archive, series):
    node.start(quiet_seconds=0.1)
    images = as_ct(series(slices=2)) + changed(series(slices=2), CorrectedImage=["DECY"]) + series(slices=3)[:2]
    send(node.port, with_private_sequence(images) + series(slices=2))
    node.reaches("skipped", "skipped", "failed", "done")
    assert uids(archive.originals) == uids(images)
    assert {encode(image, False, True) for image in images} <= set(archive.raw)


def test_a_ct_does_not_wait_for_its_series_to_end_and_is_kept_until_it_has_arrived(node, archive, series):
    node.start()
    send(node.port, changed(as_ct(series(slices=2)), NumberOfSlices=None))
    wait_for(lambda: len(archive.originals) == 2)
    archive.stop()
    node.start(quiet_seconds=0, keep_hours=0)
    send(node.port, as_ct(series(slices=2)))
    wait_for(lambda: [(each.state, each.is_owed) for each in node.spool.series()] == [("skipped", True)])
    wait_for(lambda: "which cannot be reached" in status_rows(node.spool)[0]["happened"][-1])
    assert status_rows(node.spool)[0]["state"] == "sending"
    archive.start()
    wait_for(lambda: not node.spool.series())
    assert len(archive.originals) == 4


def test_the_rest_of_an_original_follows_the_part_that_failed(node, archive, series):
    node.start(quiet_seconds=0.1)
    images = series(slices=3)
    send(node.port, images[:2])
    node.reaches("failed")
    send(node.port, images[2:])
    node.reaches("done")
    assert (uids(archive.originals), archive.sizes()) == (uids(images), [3])


def test_a_screenshot_within_a_denoised_series_is_forwarded(node, archive, series):
    archive.start(also=[uid.SecondaryCaptureImageStorage])
    node.start(quiet_seconds=0.1)
    images = series(slices=3)
    shot = changed([copy.deepcopy(images[0])], SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
    send(node.port, images + shot)
    node.reaches("done")
    assert (uids(archive.originals), archive.sizes()) == (["1.2.3"], [3])


def test_originals_go_too_and_again_only_if_corrected(node, archive, series):
    node.start(originals=True, quiet_seconds=0.1)
    images = series(slices=2) + as_ct(series(slices=2))
    for name in ("A", "A", "B", "A"):
        send(node.port, changed(images, PatientID=name))
        node.reaches("done", "skipped")
    assert "".join(image.PatientID for image in archive.originals) == "AAAABBBBAAAA"


@pytest.mark.parametrize("title", ["ARCHIVE", "ITS_ROUTER"])
def test_nothing_goes_back_to_its_sender_but_it_reaches_the_others(node, archive, second, series, title):
    alias = f"{archive.address}=ITS_ROUTER@127.0.0.1"
    node.start(forward=[archive.address, second.address], sends_as=alias, originals=True, quiet_seconds=0.1)
    images = series(slices=2) + as_ct(series(slices=2))
    send(node.port, images, title=title)
    node.reaches("done", "skipped")
    assert (archive.originals, uids(second.originals)) == ([], uids(images))
    assert archive.sizes() == second.sizes() == [2]
    assert f"The original was not sent to {archive.address}, which has it." in status_rows(node.spool)[0]["happened"]


@pytest.mark.parametrize("keep_hours", [0, 24])
def test_archives_that_route_back_under_other_titles_make_no_loop(node, archive, second, series, keep_hours):
    node.start(forward=[archive.address, second.address], quiet_seconds=0.05, keep_hours=keep_hours)

    def rest():
        wait_for(
            lambda: not any(each.shown_state in ("waiting", "denoising", "sending") for each in node.spool.series())
        )
        wait_for(lambda: keep_hours or not node.spool.series())

    send(node.port, series(slices=2) + as_ct(series(slices=2)))
    rest()
    for number, each in enumerate((archive, second)):
        echo = changed(copy.deepcopy(each.all), InstanceCoercionDateTime=f"2024010{number + 1}")
        send(node.port, with_private_sequence(echo), title=f"ROUTER{number}")
        rest()
    assert len(archive.all) == len(second.all) == 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("taken", [EXPLICIT, IMPLICIT])
def test_an_original_is_decompressed_for_an_archive_that_needs_it(node, archive, series, taken):
    archive.start([taken])
    node.start(quiet_seconds=0.1)
    (image,) = as_ct(changed(series(slices=1), PatientName=b"M\xfcller^Jo"))
    pixels = image.pixel_array
    image.compress(uid.RLELossless, generate_instance_uid=False)
    send(node.port, [image])
    node.reaches("skipped")
    (arrived,) = archive.originals
    assert (arrived.SOPInstanceUID, arrived.get_item("PatientName").value.strip()) == (
        image.SOPInstanceUID,
        b"M\xfcller^Jo",
    )
    np.testing.assert_array_equal(arrived.pixel_array, pixels)


def test_a_refused_original_holds_up_no_other_and_a_duplicate_is_there_already(node, archive, series, capsys):
    archive.answers = [0xA900, 0x0111, 0, *[0xA900] * 1000]
    node.start(quiet_seconds=0.1)
    images = as_ct(series(slices=3))
    send(node.port, images)
    wait_for(lambda: audit_events(node.folder, "postponed") and node.spool.series("skipped"))
    assert len(archive.originals) == len(node.spool.outbox.owed(*node.spool.outbox.deliveries())) == 1
    assert main(["serve", "--spool", str(node.folder), "--discard", images[0].SeriesInstanceUID]) == 0
    assert f"The original had not reached {archive.address}" in capsys.readouterr().out


def test_a_destination_that_is_down_holds_up_no_other_and_may_move(node, archive, second, series):
    second.stop()
    node.start(forward=[second.address, archive.address])
    send(node.port, series(slices=2) + series(slices=3) + as_ct(series(slices=2)))
    wait_for(lambda: len(archive.all) == 7)
    assert len(node.spool.series("sending")) == 2
    node.stop()
    moved = type(second)("MOVED")
    moved.start()
    node.start(forward=[moved.address, archive.address], quiet_seconds=0.1)
    node.reaches("done", "done", "skipped")
    moved.stop()
    assert uids(moved.all) == uids(archive.all)


def test_giving_up_a_destination_ends_the_wait_for_it(node, archive, second, series):
    second.stop()
    node.start(forward=[second.address, archive.address])
    send(node.port, series(slices=2))
    wait_for(lambda: audit_events(node.folder, "delivered"))
    node.start()
    node.reaches("done")
    assert archive.sizes() == [2]


def test_a_classic_series_with_an_empty_sequence_of_enhanced_images_is_denoised(node, archive, series):
    node.start()
    for keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        send(node.port, changed(series(slices=3), **{keyword: []}))
    node.reaches("done", "done")
    assert (archive.sizes(), archive.originals) == ([3, 3], [])
