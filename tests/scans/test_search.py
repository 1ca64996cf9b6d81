"""Zip archives and links."""

import gc
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib

import numpy as np
import pytest

from pet_files import denoise, make_series
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.scans import Scan, find_scans, read_scan, write_scan
from petdenoise.scans.formats import archives


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """The folder for temporary files."""
    gc.collect()
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def zipped(path, *names, files=()):
    """An archive with a series in a folder of each name."""
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            for file in make_series(name).save(type(path)(folder, name)).iterdir():
                archive.write(file, f"DICOM/{name}/{file.name}")
        for name, content in dict(files).items():
            archive.writestr(name, content)
    return path


def test_a_zipped_export_is_denoised_and_nothing_stays_behind(tmp_path, scratch):
    export = zipped(
        tmp_path / "Export.ZIP", "a", files={"__MACOSX/._000.dcm": "x", "README.txt": "x", "../../out": "x"}
    )
    before = export.read_bytes()
    assert denoise(export, tmp_path / "out") == 0
    np.testing.assert_allclose(read_scan(tmp_path / "out").voxels, make_series().values, atol=0.5)
    gc.collect()
    assert (export.read_bytes(), list(scratch.iterdir())) == (before, [])


def test_scans_have_the_archive_s_path_and_can_be_named_by_it(tmp_path, scratch):
    export = zipped(tmp_path / "export.zip", "a", "b")
    scans = find_scans(export).scans
    assert [scan.path for scan in scans] == [export / "DICOM" / name for name in "ab"]
    assert [folder.stat().st_mode & 0o77 for folder in scratch.iterdir()] == [0]
    gc.collect()
    for given in (scans[1], export / "DICOM" / "b"):
        np.testing.assert_allclose(read_scan(given).voxels, make_series("b").values, rtol=1e-5)
    with pytest.raises(InputError) as refusal:
        read_scan(export / "c")
    assert refusal.value.subject == str(export / "c")


def test_a_killed_process_leaves_nothing_unpacked(tmp_path, scratch):
    script = (
        "import os, sys, petdenoise, subprocess; start = subprocess.Popen\n"
        # The process that cleans up keeps this one's output open, so that the test can wait for it.
        "subprocess.Popen = lambda *words, **options: start(*words, **options | {'stdout': None})\n"
        "found = petdenoise.find_scans(sys.argv[1]); print(found.scans[0].paths[0], flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    words = ["env", f"TMPDIR={scratch}", sys.executable, "-c", script, zipped(tmp_path / "a.zip", "a")]
    assert subprocess.run(words, capture_output=True, text=True).stdout.startswith(str(scratch))
    assert list(scratch.iterdir()) == []


def test_archives_in_a_folder_add_only_new_scans(tmp_path):
    make_series("a").save(tmp_path / "a")
    for name, series in {"a.zip": "a", "b.zip": "b", "viewer.zip": ""}.items():
        zipped(tmp_path / name, *series, files={"readme": "x"})
    found = find_scans(tmp_path)
    assert [scan.place for scan in found.scans] == [tmp_path / "a", tmp_path / "b" / "DICOM" / "b"]
    assert (found.skipped_kinds, found.refused) == ({"zip": 2, "other": 1}, [])


def test_an_archive_is_evaluated_against_its_folder(tmp_path, capsys):
    for name in ("p1", "p2"):
        voxels = np.random.default_rng(list(name.encode())).random((9, 9, 9), np.float32)
        write_scan(Scan(voxels, np.eye(4)), tmp_path / "full" / f"{name}.nhdr")
    export = shutil.make_archive(tmp_path / "ai", "zip", tmp_path / "full")
    assert main(["evaluate", str(tmp_path / "full"), export, "--out", str(tmp_path / "out")]) == 0
    assert "PSNR is ∞" in capsys.readouterr().out


def with_directory_field(content, offset, value):
    """Change a field of the last entry in the archive's directory."""
    at = content.rindex(b"PK\1\2") + offset
    return content[:at] + value + content[at + len(value) :]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda content: b"", "not a zip archive"),
        (lambda content: content[:-400], "cut off"),
        (lambda content: content[:900] + bytes(50) + content[950:], "damaged"),
        (lambda content: with_directory_field(content, 8, b"\1"), "password"),
        (lambda content: with_directory_field(content, 10, b"\x0c"), "other than deflate"),
        (lambda content: with_directory_field(content, 24, (3 * 10**9).to_bytes(4, "little")), "over 100 times"),
        (lambda content: with_directory_field(content, 24, (10).to_bytes(4, "little")), "damaged"),
        (lambda content: content.replace(b"001.dcm", b"002.dcm"), "same name"),
        (lambda content: b"PK\5\6" + bytes(18), "is empty"),
    ],
)
def test_a_bad_archive_is_refused(spoil, cause, tmp_path, scratch, capsys):
    export = zipped(tmp_path / "export.zip", "a")
    export.write_bytes(spoil(export.read_bytes()))
    assert denoise(export, tmp_path / "out") == 1
    error = capsys.readouterr().err
    assert f"{export}: " in error and cause in error
    gc.collect()
    assert (list(tmp_path.iterdir()), list(scratch.iterdir())) == ([export], [])


@pytest.mark.parametrize("limit", ["MAX_ARCHIVE_FILES", "MAX_ARCHIVE_BYTES"])
def test_an_archive_past_a_limit_is_refused(limit, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, limit, 6)
    zipped(tmp_path / "export.zip", "a")
    with pytest.raises(InputError, match="holds 7 files"):
        read_scan(tmp_path)


def test_an_archive_in_an_archive_is_left_packed(tmp_path):
    inner = zipped(tmp_path / "inner.zip", "a").read_bytes()
    with pytest.raises(InputError, match="Unpack the archive"):
        read_scan(zipped(tmp_path / "outer.zip", files={"inner.zip": inner}))


def test_links_that_loop_are_skipped(tmp_path):
    make_series("a").save(tmp_path / "in" / "a")
    make_series("b").save(tmp_path / "beside")
    links = {"self": "self", "one.nii": "two", "two": "one.nii", "here": ".", "a/up": "../..", "gone.dcm": "nowhere"}
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    found = find_scans(tmp_path / "in", ignore=tmp_path / "in" / "self")
    assert [scan.path for scan in found.scans] == [tmp_path / "in" / "a"]
    assert (found.skipped_summary, found.refused) == ("6 broken or circular link files", [])
    with pytest.raises(InputError, match="link that leads nowhere"):
        find_scans(tmp_path / "in" / "self")


@pytest.mark.parametrize(("given", "under"), [("in", "export/"), ("in/export.zip", "")])
def test_a_batch_mirrors_an_archive_and_resumes(given, under, tmp_path, capsys):
    write_scan(Scan(np.ones((4, 4, 4), np.float32), np.eye(4)), tmp_path / "d.nii")
    make_series("c").save(tmp_path)
    (tmp_path / "in").mkdir()
    at_the_top = {path.name: path.read_bytes() for path in tmp_path.glob("*.*")}
    export = zipped(tmp_path / "in" / "export.zip", "a", "b", files=at_the_top)
    assert [denoise(tmp_path / given, tmp_path / "out") for _ in range(2)] == [0, 0]
    assert "0 denoised, 4 already done" in capsys.readouterr().out
    results = [
        scan.path.relative_to(tmp_path / "out").as_posix()[: len(under) + 8]
        for scan in find_scans(tmp_path / "out").scans
    ]
    assert results == [under + name for name in ("DICOM/a", "DICOM/b", "d.nii", "series-3")]
    assert denoise(export / "d.nii", tmp_path / "one") == 0
    assert (tmp_path / "one" / "d.nii").is_file()


@pytest.mark.parametrize("kind", ["cut off", "only holds an archive"])
def test_an_archive_that_is_not_read_is_named_beside_a_loose_scan(kind, tmp_path, capsys):
    make_series("a").save(tmp_path / "in" / "a")
    archive, content = tmp_path / "in" / "b.zip", zipped(tmp_path / "b.zip", "b").read_bytes()
    archive.write_bytes(content[:-400]) if kind == "cut off" else zipped(archive, files={"inner.zip": content})
    assert denoise(tmp_path / "in", tmp_path / "out") == 1
    assert f"{archive if kind == 'cut off' else archive / 'inner.zip'}: " in "".join(capsys.readouterr())
    assert read_scan(tmp_path / "out").derivation.denoised


def as_deflate64(files):
    """Without matches, a stream is the same in deflate and in Deflate64."""
    entries, directory = b"", b""
    for name, content in files.items():
        packer = zlib.compressobj(wbits=-15, strategy=zlib.Z_HUFFMAN_ONLY)
        packed = packer.compress(content) + packer.flush()
        sizes = struct.pack("<3I", zlib.crc32(content), len(packed), len(content))
        shared = struct.pack("<5H", 21, 0, 9, 0, 33) + sizes + struct.pack("<2H", len(name), 0)
        directory += b"PK\1\2" + bytes([21, 0]) + shared + bytes(10) + struct.pack("<I", len(entries)) + name.encode()
        entries += b"PK\3\4" + shared + name.encode() + packed
    end = struct.pack("<4x2H2I2x", len(files), len(files), len(directory), len(entries))
    return entries + directory + b"PK\5\6" + end


def test_deflate64_is_read_and_checked(tmp_path, scratch):
    folder, archive = make_series().save(tmp_path / "a"), tmp_path / "a.zip"
    content = as_deflate64({f"../../DICOM/{path.name}": path.read_bytes() for path in folder.iterdir()})
    archive.write_bytes(content)
    found = find_scans(archive).only_scan(archive)
    assert found.path == archive / "DICOM"
    np.testing.assert_array_equal(read_scan(found).voxels, read_scan(folder).voxels)
    spoilt = [content[:at] + bytes([value]) * 20 + content[at + 20 :] for at in (48, 52, 70, 300) for value in (0, 255)]
    for each in (*spoilt, with_directory_field(content, 24, (10).to_bytes(4, "little"))):
        archive.write_bytes(each)
        with pytest.raises(InputError, match="damaged"):
            find_scans(archive)


@pytest.mark.parametrize("name", ["b.tar", "b.TAR.GZ", "b.tgz", "b.7z", "b.7z.001", "b.rar", "b.zip.part", "1.dcm.gz"])
def test_another_kind_of_archive_is_named_beside_a_scan(name, tmp_path):
    make_series("a").save(tmp_path / "a")
    for each in (name, "blood.tsv.gz", "notes.part"):
        (tmp_path / each).write_bytes(bytes(600))
    found = find_scans(tmp_path)
    assert (len(found.scans), [error.subject for error in found.refused]) == (1, [str(tmp_path / name)])


def test_an_archive_is_named_beside_the_scans_of_the_archive_that_holds_it(tmp_path):
    inner = zipped(tmp_path / "inner.zip", "b").read_bytes()
    found = find_scans(outer := zipped(tmp_path / "outer.zip", "a", files={"b.zip": inner, "c.7z": b"7z"}))
    assert len(found.scans) == 1
    assert {error.subject for error in found.refused} == {str(outer / "b.zip"), str(outer / "c.7z")}
