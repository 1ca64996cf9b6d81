"""Names and descriptions are read in their own character set, wherever they are shown or compared."""

import unicodedata

import pytest

from pet_files import make_series
from petdenoise.cohorts.pairing import NamedScan
from petdenoise.scans import find_scans
from petdenoise.scans.dicom.header import new_header
from petdenoise.scans.notes import describe_series

TEXTS = [
    ("ISO_IR 100", "Müller"),
    ("ISO_IR 192", "Müller"),
    ("ISO_IR 144", "Иванов"),
    ("GB18030", "王小东"),
    (["", "ISO 2022 IR 87"], "山田"),
    (["", "ISO 2022 IR 149"], "홍길동"),
]


def found(folder, **attributes):
    return find_scans(make_series(shape=(2, 8, 8)).set(**attributes).save(folder)).only_scan(folder)


@pytest.mark.parametrize(("character_set", "text"), TEXTS)
def test_a_report_names_the_series_as_the_scanner_does(character_set, text, tmp_path):
    assert f", {text}, " in describe_series(found(tmp_path, SpecificCharacterSet=character_set, SeriesDescription=text))


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(("character_set", "name"), TEXTS)
def test_a_folder_with_the_patients_name_does_not_name_a_case(character_set, name, form, tmp_path):
    files = found(tmp_path / unicodedata.normalize(form, name), SpecificCharacterSet=character_set, PatientName=name)
    assert NamedScan.of(files, tmp_path).public_name == files.source.dicom_text("SeriesInstanceUID")


def test_text_is_one_line_that_steers_no_terminal():
    header = new_header(SeriesDescription=" Körper\r\n\x07\u202e3 mm\x9b".encode())
    assert header.readable("SeriesDescription") == "Körper    3 mm"
