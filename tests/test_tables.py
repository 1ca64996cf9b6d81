import csv

import pytest

from petdenoise.errors import InputError
from petdenoise.tables import read_table, write_table

CLEAN = "case,x_mm,note\nA1,1.5,café\nB2,-20,\n"


def read(tmp_path, content, **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, ["case", "x_mm"], **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "sep=;\r\nCase;X (mm);Note\r\nA1;1,5;café\r\n;;\r\nB2;−20;\r\n",
        'Reading of 3 May, second round\n\n,NOTE, x-mm ,Case,\n,café, 1.5,="A1",\n\n,,-20.0,B2,\n# the end\n',
        "case,x_mm,note\nA1,1.5,café\ncase,x_mm,note\nB2,-20",
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, content):
    rows = [(row.text("case"), row.number("x_mm"), row.text("note")) for row in read(tmp_path, content)]
    assert rows == [("A1", 1.5, "café"), ("B2", -20, "")]


def test_aliases_choices_and_blanks(tmp_path):
    rows = read(tmp_path, "Scan,x_mm,status\nA,N/A, Positive\nB,,-\nC,,1.0\nD,,\n", aliases={"scan": "case"})
    assert [row.number("x_mm") for row in rows] == [None] * 4
    meanings = {"positive": True, "1": True, "-": False}
    assert [row.choice("status", meanings) for row in rows] == [True, False, True, None]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("case,y_mm\nA,1\n", "no column named 'x_mm'"),
        ("", "no column named"),
        ("case,x_mm,Case\nA,1,B\n", "'case' twice"),
        ("case,x_mm\nA,1,5\n", "line 2: has more cells"),
        ("case;x_mm\n\nA;1,234\n", "line 3: the comma"),
        ("case,x_mm\nA,Smith\n", "line 2: 'x_mm' is not a number"),
        (b"PK\x03\x04\x00\x00", "not a text file"),
    ],
)
def test_ambiguous_or_broken_tables_name_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message) as caught:
        [row.number("x_mm") for row in read(tmp_path, content)]
    assert "Smith" not in str(caught.value)


def test_written_text_stays_text_and_reads_back(tmp_path):
    path, names = tmp_path / "out.csv", ["=1+1", "@a", "-b", "'=c", 'd,"e"\nf']
    write_table(path, [{"case": name, "x_mm": -1.5, "y_mm": float("nan")} for name in names], ["case", "x_mm", "y_mm"])
    with path.open(newline="") as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "-1.5", ""]
    assert [row.text("case") for row in read_table(path, ["case"])] == names
