"""scripts/fetch_data.py, against a server on the loopback address."""

import hashlib
import re
import runpy
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import nibabel
import numpy as np
import pytest

from petdenoise.resources import BUNDLE_ROOT

SCRIPT = runpy.run_path(str(BUNDLE_ROOT / "scripts" / "fetch_data.py"))
SETS = SCRIPT["read_sets"](BUNDLE_ROOT / "scripts" / "public_data.csv")
VOXELS = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
FILES = {
    "heads/a b.txt": b"one",
    "heads/deep/b.txt": b"two",
    "schema.json": b"{}",
    "amyloid_brain/pet.nii": nibabel.Nifti1Image(VOXELS, np.eye(4)).to_bytes(),
}


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Fetches FILES from tmp_path/served into tmp_path/data."""
    rows = ["name,sha256,source"]
    for name, content in FILES.items():
        (path := tmp_path / "served" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        rows.append(f"{name},{hashlib.sha256(content).hexdigest()},served/{name}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        options = ["--out", str(tmp_path / "data"), "--server", f"http://127.0.0.1:{server.server_port}"]
        yield lambda *names: SCRIPT["main"]([*names, *options], tmp_path / "table.csv")
        server.shutdown()


def test_it_fetches_and_converts_the_sets_that_are_asked_for(fetch, tmp_path):
    assert fetch("heads") == 0
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["heads"]
    assert fetch() == 0
    assert all((tmp_path / "data" / name).read_bytes() == FILES[name] for name in list(FILES)[:3])
    (brain,) = map(nibabel.load, (tmp_path / "data" / "amyloid_brain").iterdir())
    assert np.array_equal(brain.dataobj, VOXELS)
    assert brain.header.get_zooms() == pytest.approx((2.574, 2.574, 2.425))


@pytest.mark.parametrize(("content", "message"), [(b"tw", "expected checksum"), (None, "cannot be fetched .*404")])
def test_a_set_with_a_bad_file_is_left_out_until_it_is_right(content, message, fetch, tmp_path, capsys):
    served = tmp_path / "served" / "heads/deep/b.txt"
    served.write_bytes(content) if content else served.unlink()
    assert fetch() == 1
    assert re.search(f"b.txt: .*{message}", capsys.readouterr().err)
    assert sorted(path.name for path in (tmp_path / "data").iterdir()) == ["amyloid_brain", "schema.json"]
    served.write_bytes(b"two")
    assert fetch() == 0
    assert (tmp_path / "data" / "heads/deep/b.txt").read_bytes() == b"two"


def test_a_file_that_the_user_changed_is_named_and_kept(fetch, tmp_path, capsys):
    assert fetch() == 0
    (changed := tmp_path / "data" / "heads/a b.txt").write_text("mine")
    assert fetch() == 1
    assert "a b.txt: is missing or changed" in capsys.readouterr().err
    assert changed.read_text() == "mine"


def test_the_table_names_commits_and_has_the_public_scans_checksums(shared_data):
    assert SETS.keys() >= {path.name for path in shared_data.iterdir()} - {"README.md"}
    assert all(re.match(r"[^/]+/[^/]+/[0-9a-f]{40}/", file.source) for files in SETS.values() for file in files)
    for name in SETS.keys() - SCRIPT["CONVERSIONS"].keys() - {"licences", "meta_schema.json"}:
        SCRIPT["require_unchanged"](name, SETS[name], shared_data)
