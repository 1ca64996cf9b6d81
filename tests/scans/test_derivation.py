"""A result's marks come back from its headers as data."""

from dataclasses import replace

import pytest

from pet_files import make_series
from petdenoise.cli import main
from petdenoise.scans import Derivation, Mark, read_scan, write_scan

REASONS = {Mark.OUT_OF_RANGE: "voxels of 0.5 x 0.5 mm; noise of 90%", Mark.INCOMPLETE: "3 images came. More may follow"}


def read_back(derivation, tmp_path, name):
    write_scan(replace(read_scan(make_series().save(tmp_path / "in")), derivation=derivation), tmp_path / name)
    return read_scan(tmp_path / name).derivation


@pytest.mark.parametrize("name", ["series", "file.nii"])
@pytest.mark.parametrize("marks", [[], [Mark.OUT_OF_RANGE], list(Mark)[:2], list(Mark)[1:]])
def test_marks_are_read_back(tmp_path, name, marks):
    derivation = Derivation("Denoised", "By a model at strength 0.5.", True, "abc")
    for mark in marks:
        derivation = derivation.marked(mark, REASONS.get(mark, "weight 95 kg, qualified 60 to 80 kg"))
    found = read_back(derivation, tmp_path, name)
    assert (found.denoised, found.simulated_dose, [mark for mark, _ in found.marks]) == (True, None, marks)
    if name == "series":
        assert replace(found, label=derivation.label) == derivation


@pytest.mark.parametrize("name", ["series", "file.nii"])
def test_a_simulated_dose_is_read_back(tmp_path, name):
    found = read_back(Derivation.of_simulation(0.125, "noise inserted", " and lesions"), tmp_path, name)
    assert (found.simulated_dose, found.denoised) == (0.125, False)


def test_a_series_keeps_its_marks_when_it_is_converted(tmp_path):
    derivation = Derivation("Denoised", "By a model.", True, "abc")
    read_back(derivation.marked(Mark.OUT_OF_RANGE, "Y-90").marked(Mark.NOT_QUALIFIED, "95 kg"), tmp_path, "series")
    assert main(["convert", str(tmp_path / "series"), str(tmp_path / "file.nii")]) == 0
    marks = read_scan(tmp_path / "file.nii").derivation.marks
    assert [mark for mark, _ in marks] == [Mark.OUT_OF_RANGE, Mark.NOT_QUALIFIED]
