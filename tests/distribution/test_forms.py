"""The bundle takes every form of series that the command does."""

import subprocess

from monai.bundle import run

from pet_files import as_enhanced, denoise, make_series
from pet_forms import DCMTK, FORMS
from petdenoise.resources import BUNDLE_ROOT, CONFIGS


def series_under(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.dcm")}


def test_the_bundle_writes_the_same_files_as_the_command(tmp_path, program):
    source = tmp_path / "in"
    makers = FORMS | dict.fromkeys(DCMTK, lambda: make_series(shape=(2, 8, 8)))
    makers |= {
        "enhanced": lambda: as_enhanced(make_series()),
        "dynamic": lambda: make_series(frames=2),
        "no units": lambda: make_series().set(Units=None),
    }
    for number, (name, make) in enumerate(makers.items()):
        make().set(SeriesInstanceUID=f"1.2.{number}").save(source / name)
    for name, (command, *options) in DCMTK.items():
        for path in (source / name).iterdir():
            subprocess.run([program(command), *options, path, path], check=True)

    paths = {"bundle_root": BUNDLE_ROOT, "dataset_dir": source, "output_dir": tmp_path / "bundle"}
    paths["config_file"] = CONFIGS / "inference.json"
    run("inference", model="identity", **{name: str(path) for name, path in paths.items()})
    assert denoise(source, tmp_path / "command") == 0
    written = series_under(tmp_path / "bundle")
    assert {path.parent.name for path in written} == set(makers)
    assert written == series_under(tmp_path / "command")
