"""Only what was qualified is delivered unmarked."""

import json

import pytest

from node.harness import audit_events, changed, send, write_series
from petdenoise import find_scans
from petdenoise.cli import main
from petdenoise.denoising.model import IDENTITY
from petdenoise.errors import InputError
from petdenoise.qualification.approval import Approval, Conditions, Options, Qualified, Weights


@pytest.fixture
def approved(tmp_path):
    """An approval of the tests' usual series, from 60 to 80 kg and down to half its counts."""
    folders = [write_series(tmp_path / f"{kg}kg", weight_kg=kg)[0].parent for kg in (60, 80)]
    scans = [Conditions.of(find_scans(folder).only_scan(folder)) for folder in folders]
    made = {"model": Weights("identity", IDENTITY.sha256), "settings": Options(1, 0)}
    approval = Approval(format=1, petdenoise="0", date="", **made, protocols=[Qualified.of(scans, 0.5, 2)])
    (tmp_path / "approval.json").write_bytes(approval.encoded())
    return tmp_path / "approval.json"


def test_any_other_series_is_marked_with_the_reason(node, archive, series, approved, unchanging):
    node.start(approved=approved, model=unchanging, harmonise=5)
    send(node.port, series(slices=2, tracer="18F-FDG", duration_s=70))
    assert node.reaches("done").marks == ""
    assert audit_events(node.folder, "denoised")[0]["approval"] == audit_events(node.folder)[0]["approvals"][0]
    description = "PET WB with a name that is far too long for any list"
    send(node.port, changed(series(slices=2, weight_kg=95, description=description), ReconstructionMethod="BSREM"))
    reason = "NOT QUALIFIED: reconstruction BSREM, qualified not stated; weight 95 kg, qualified 60 to 80 kg"
    assert node.reaches("done", "done").marks == reason
    assert [image.SeriesDescription.split(":")[-2].strip() for image in archive.images[::2]] == (
        ["Denoised"] * 2 + ["Denoised NOT QUALIFIED"] * 2
    )
    assert all(reason in image.DerivationDescription for image in archive.images[4:])


def test_or_it_is_forwarded_without_denoising(node, archive, series, approved):
    node.start(approved=approved, unqualified="skip", strength=0.5)
    send(node.port, series(slices=2))
    node.reaches("skipped", reason="NOT QUALIFIED: strength 0.5, qualified 1")
    assert (len(archive.originals), archive.images) == (2, [])


@pytest.mark.parametrize(
    ("headers", "options", "reason"),
    [
        ({}, [], ""),
        ({"duration_s": 40}, [], "counts 1.63 MBq min/kg, qualified 2.13 to 5.71"),
        ({"uptake_s": 3 * 3600, "duration_s": 90}, [], "counts 1.719"),
        ({"tracer": "Amyvid"}, [], "tracer florbetapir, qualified fdg"),
        ({}, ["--grain", "0.3"], "grain 0.3, qualified 0"),
        ({}, ["--model", "amyloid"], "model amyloid"),
    ],
)
def test_a_dry_run_judges_as_the_node_does(headers, options, reason, approved, tmp_path, capsys):
    write_series(tmp_path / "scan", **headers)
    command = [
        "serve",
        "--approved",
        str(approved),
        "--model",
        "identity",
        *options,
        "--dry-run",
        str(tmp_path / "scan"),
    ]
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)[0]["outcome"].partition("NOT QUALIFIED: ")[2]
    assert found.startswith(reason) and bool(found) == bool(reason)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"format": 1', '"format": 2', "newer petdenoise"),
        ('"weight_kg"', '"weight"', "unknown field `weight`"),
        ("60.0", "90.0", "lowest value first"),
        ('"protocols"', "protocols", "is damaged"),
    ],
)
def test_a_node_does_not_start_with_a_damaged_approval(node, approved, old, new, message):
    approved.write_text(approved.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        node.start(approved=approved)
