import copy
import os
import socket
import stat
import threading
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom import build_context

from node.harness import EXPLICIT, LOOPBACK, PetImage, associate, audit_events, changed, send, values, wait_for
from pet_files import as_enhanced, make_series
from petdenoise.errors import InputError
from petdenoise.node import receiver, service
from petdenoise.node.settings import load_settings


def test_it_answers_echo_under_its_own_title_only(node):
    node.start()
    association = associate(node.port)
    assert association.send_c_echo().Status == 0
    association.release()
    assert associate(node.port, called="OTHER").is_rejected


def test_a_series_arrives_in_its_study_with_its_values(node, archive, series):
    node.start()
    images = series()
    assert send(node.port, images[::-1]) == [0] * 6
    node.reaches("done")
    for source, result in zip(images, archive.images, strict=True):
        assert result.StudyInstanceUID == source.StudyInstanceUID
        assert result.SourceImageSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
        np.testing.assert_allclose(values(result), values(source), atol=float(result.RescaleSlope))


def test_interleaved_series_with_one_image_an_association(node, archive, series):
    node.start()
    for pair in zip(series(slices=4), series(slices=4, patient="Other"), strict=True):
        for image in pair:
            send(node.port, [image])
    node.reaches("done", "done")
    assert archive.sizes() == [4, 4]


@pytest.mark.parametrize("missing", [0, 3, 5])
def test_an_incomplete_series_is_held_until_its_late_slice(node, archive, series, missing):
    node.start(quiet_seconds=0.1)
    images = series()
    late = images.pop(missing)
    send(node.port, [*images, images[0]])
    node.reaches("failed", reason="incomplete: 5 of 6")
    assert not archive.images
    send(node.port, [late])
    node.reaches("done")
    assert archive.sizes() == [6]


def test_a_copy_under_another_uid_does_not_make_up_the_count(node, archive, series):
    node.start()
    images = series()[:5]
    send(node.port, images + changed([copy.deepcopy(images[0])], SOPInstanceUID="1.2.3"))
    node.reaches("failed", reason="only 5 of 6")
    assert not archive.images


def test_a_dynamic_series_waits_for_all_its_frames(node, archive, series):
    node.start(quiet_seconds=0.1)
    first = changed(series(slices=3), SeriesType=["DYNAMIC", "IMAGE"], NumberOfTimeSlices=2)
    second = changed(copy.deepcopy(first), FrameReferenceTime=180000)
    for image in second:
        image.SOPInstanceUID, image.ImageIndex = f"1.2.{image.ImageIndex}", image.ImageIndex + 3
    send(node.port, first)
    node.reaches("failed", reason="3 of 6")
    send(node.port, second)
    node.reaches("done")
    assert archive.sizes() == [6]


def test_slices_alone_are_no_count_for_a_dynamic_series(node, series):
    node.start()
    send(node.port, changed(series(slices=3), SeriesType=["DYNAMIC", "IMAGE"]))
    assert node.reaches("waiting").declared is None


def test_an_enhanced_series_is_one_file(node, archive):
    node.start(quiet_seconds=0.1)
    source = make_series()
    (whole,) = as_enhanced(source).slices
    whole.file_meta = pydicom.FileMetaDataset()
    whole.file_meta.TransferSyntaxUID = EXPLICIT
    send(node.port, [whole])
    node.reaches("done")
    assert [(image.SOPClassUID, image.NumberOfFrames) for image in archive.images] == [
        (pydicom.uid.EnhancedPETImageStorage, len(source.slices))
    ]
    assert archive.images[0].SeriesDescription == "TEST-ONLY: PET WB"


def test_without_a_count_the_geometry_decides(node, archive, series):
    node.start(quiet_seconds=0.1)
    images = changed(series(), NumberOfSlices=None)
    send(node.port, images[:2] + images[3:])
    node.reaches("failed", reason="a slice is missing")
    send(node.port, [images[2]])
    node.reaches("done")
    assert archive.sizes() == [6]


def test_without_a_count_a_sender_that_was_cut_off_is_not_believed(node, archive, series):
    node.start(quiet_seconds=0.1)
    images = changed(series(), NumberOfSlices=None)
    send(node.port, images[:4], release=False)
    node.reaches("failed", reason="cut off")
    send(node.port, images)
    node.reaches("done")
    assert archive.sizes() == [6]


def test_a_repeat_is_not_delivered_again_in_any_encoding(node, archive, series):
    node.start()
    images = series()
    send(node.port, images)
    node.reaches("done")
    assert send(node.port, images) == [0] * 6
    for image in images:
        image.compress(pydicom.uid.RLELossless, generate_instance_uid=False)
    assert send(node.port, images) == [0] * 6
    node.reaches("done")
    assert archive.sizes() == [6]


def test_another_image_under_a_known_uid_is_refused(node, archive, series):
    node.start()
    images = series()
    impostor = changed([copy.deepcopy(images[1])], SOPInstanceUID=images[0].SOPInstanceUID)
    assert send(node.port, [images[0], *impostor, *images[1:]]) == [0, 0x0111, 0, 0, 0, 0, 0]
    node.reaches("done")
    np.testing.assert_allclose(values(archive.images[0]), values(images[0]), atol=1)


def test_its_own_output_and_other_kinds_are_skipped(node, archive, series):
    node.start(quiet_seconds=0.1)
    send(node.port, series())
    node.reaches("done")
    send(node.port, archive.images[:4])
    node.reaches("done", "skipped", reason="already denoised")
    send(node.port, changed(series(), Modality="CT", SOPClassUID=pydicom.uid.CTImageStorage))
    node.reaches("done", "skipped", "skipped", reason="not PET (CT)")
    send(node.port, changed(series(), CorrectedImage=["DECY"]))
    node.reaches("done", "skipped", "skipped", "skipped", reason="attenuation")
    assert archive.sizes() == [6]


def test_an_image_is_synced_to_disk_before_it_is_acknowledged(node, series, monkeypatch):
    node.start()
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda descriptor: (fsync(descriptor), synced.add(os.fstat(descriptor).st_ino)))
    send(node.port, series()[:1])
    (path,) = node.folder.rglob("*.dcm")
    assert {each.stat().st_ino for each in (path, *path.parents[:3])} <= synced


def test_a_full_disk_is_out_of_resources(node, series, monkeypatch):
    node.start(min_free_gb=1e9)
    assert send(node.port, series()[:1]) == [0xA700]

    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    node.start()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        assert send(node.port, series()[:1]) == [0xA700]
    assert not node.spool.series()
    assert not [*(node.folder / "incoming").iterdir()]


def test_damaged_and_oversized_images_are_refused(node, series, monkeypatch):
    node.start()
    short, nameless, large = series()[:3]
    short.PixelData = short.PixelData[:100]
    del nameless.SeriesInstanceUID
    assert send(node.port, [short, nameless]) == [0xC000, 0xC000]
    monkeypatch.setattr(receiver, "MAX_IMAGE_BYTES", 1000)
    assert "Status" not in associate(node.port).send_c_store(large)
    wait_for(lambda: "an image of over" in audit_events(node.folder)[-1].get("reason", ""))


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_the_spool_is_private_and_no_header_text_reaches_a_path_or_log(node, series, tmp_path, caplog):
    caplog.set_level("INFO", "petdenoise.node")
    node.folder.mkdir(mode=0o755)
    node.start()
    images = changed(series(description="Secret"), SeriesInstanceUID="../../Secret", StudyInstanceUID="../Secret")
    images[0].SOPInstanceUID = "../../../Secret"
    send(node.port, images)
    node.reaches("done")
    logged = " ".join(record.getMessage() for record in caplog.records if record.name == "petdenoise.node")
    assert "delivered" in logged
    assert not [path for path in tmp_path.rglob("*") if "Secret" in path.name]
    assert "Secret" not in logged + (node.folder / "audit.jsonl").read_text()
    for path in (node.folder, node.folder / "audit.jsonl", node.folder / "queue.sqlite", *node.folder.rglob("*.dcm")):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_only_listed_senders_are_admitted(node):
    node.start(allow="SCANNER@127.0.0.1")
    assert associate(node.port, title="STRANGER").is_rejected
    association = associate(node.port)
    assert association.is_established
    association.release()
    node.start(allow="192.0.2.7")
    assert not associate(node.port).is_established
    assert audit_events(node.folder, "rejected")[-1]["reason"] == "not an allowed address"


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [
        *(
            ([lossy, lossless], lossless)
            for lossy, lossless in [
                (uid.JPEGBaseline8Bit, uid.RLELossless),
                (uid.JPEGExtended12Bit, uid.JPEGLosslessSV1),
                (uid.JPEGLSNearLossless, uid.JPEG2000Lossless),
                (uid.JPEG2000, uid.HTJ2KLossless),
                ("1.2.840.10008.1.2.4.110", uid.JPEGLSLossless),
            ]
        ),
        ([uid.JPEG2000], uid.JPEG2000),
        (["1.2.840.10008.1.2.4.110", "1.2.840.10008.1.2.4.112", uid.JPEG2000MCLossless, uid.MPEG2MPML], None),
    ],
)
def test_lossless_syntaxes_come_first_and_unreadable_ones_never(node, offered, chosen):
    node.start()
    association = associate(node.port, [build_context(PetImage, offered)])
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == ([chosen] if chosen else [])
    association.release()


def test_connections_that_ask_for_nothing_lock_no_one_out(node, series, monkeypatch):
    monkeypatch.setattr(receiver, "MAX_ASSOCIATIONS", 2)
    node.start()
    with ExitStack() as stack:
        connections = [stack.enter_context(socket.create_connection((LOOPBACK, node.port))) for _ in range(40)]
        connections[0].sendall(b"\1\0\0")
        for connection in connections[:-3]:
            connection.close()
        assert send(node.port, series()) == [0] * 6
    # Left to itself, pynetdicom keeps each of these threads for 30 s.
    wait_for(lambda: not any("AcceptorThread" in thread.name for thread in threading.enumerate()), seconds=20)

    held = [associate(node.port) for _ in range(3)]
    assert [association.is_rejected for association in held] == [False, False, True]


def test_two_nodes_cannot_share_a_spool_or_a_port(node, archive, tmp_path):
    node.start()
    options = {"forward": archive.address, "port": str(node.port), "model": "identity"}
    for spool, cause in ((node.folder, "in use by another node"), (tmp_path / "other", "cannot be listened on")):
        settings = load_settings(None, options | {"spool": str(spool)})
        with pytest.raises(InputError, match=cause), service.running(settings):
            pass
