"""docs/tutorial.md, run as it is written but at a small size."""

import zipfile
from pathlib import Path

from distribution.test_docs import blocks, commands
from distribution.test_zoo import pack
from petdenoise.cli import main
from petdenoise.tables import read_table

PAGE = "tutorial.md"
PATIENTS = 5
SMALL = {
    "simulate": f"--count {PATIENTS} --voxel 8 --lesions 2",
    "train": "--epochs 1 --set steps_per_epoch=1 --set batch_size=1 --set simulated_count=1",
}


def test_the_tutorial_leads_from_pairs_to_a_table_and_a_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for program, command, *words in commands(PAGE):
        if "Median=median/" in words:
            exec(*blocks(PAGE, "python"), {})
        if command == "train":
            Path("pairs/split.csv").write_text("\n".join(blocks(PAGE, "csv")[0].splitlines()[: 1 + PATIENTS]))
        if program == "petdenoise":
            assert main([command, *words, *SMALL.get(command, "").split()]) == 0, command
        else:
            assert command == "scripts/pack_bundle.py"
            pack(*words)

    assert "Median" in Path("compared/comparisons.csv").read_text()
    rows = read_table(Path("tuned/comparisons.csv"), ["measure"])
    (psnr,) = (row for row in rows if (row.text("against"), row.text("measure")) == ("Shipped", "psnr_loft"))
    assert psnr.number("patients") == 3 and psnr.number("low") < psnr.number("high")
    with zipfile.ZipFile(*Path("dist").glob("*.zip")) as archive:
        assert "| False foci in 11 cm" in archive.read("site_pet/docs/README.md").decode()
    assert Path("denoised.nii.gz").is_file()
