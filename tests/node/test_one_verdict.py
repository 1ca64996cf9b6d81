"""The command, the bundle, `evaluate`, `qualify`, the battery and the node give one verdict on the same scan."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from monai.bundle import ConfigParser

from evaluation.scenes import AFFINE, PLACES, SPACING, masks, organs, rows, save_dicom, torso
from node.harness import send, wait_for
from petdenoise.cli import main
from petdenoise.denoising import series
from petdenoise.denoising.domain import widened
from petdenoise.denoising.model import IDENTITY, load_model
from petdenoise.denoising.model_info import Description, Domain
from petdenoise.denoising.runner import Runner
from petdenoise.evaluation.evaluate import evaluate
from petdenoise.evaluation.request import Request
from petdenoise.evaluation.safety.detection import DOSE, Judge, detection
from petdenoise.evaluation.safety.subjects import Subject
from petdenoise.qualification.patients import run, store
from petdenoise.resources import BUNDLE_ROOT, CONFIGS, MODELS
from petdenoise.scans import Mark, Scan, read_scan
from petdenoise.scans.scan import Traits
from petdenoise.simulation import Phantom
from petdenoise.training.run.settings import run_config
from petdenoise.training.saving.export import export_model

WRITTEN, MARKED, REFUSED = "written", "marked", "refused"


def model_for(voxel_mm, folder):
    """An untrained network, which changes nothing."""
    declaration = {"_target_": "petdenoise.CompactUNet", "widths": [4, 4, 4]}
    network, domain = ConfigParser({"it": declaration}).get_parsed_content("it"), Domain(voxel_mm=voxel_mm, noise=1)
    export_model(network=network, declaration=declaration, folder=folder, name="own", domain=domain)
    return str(folder)


def of_files(path):
    if not Path(path).exists():
        return REFUSED
    return MARKED if Mark.OUT_OF_RANGE in dict(read_scan(path).derivation.marks) else WRITTEN


def of_cells(row):
    return REFUSED if row["failed_checks"] == "1" else MARKED if row["out_of_range"] == "1" else WRITTEN


def of_words(words, refusal):
    return REFUSED if refusal in words else MARKED if "out of the model's range" in words else words or WRITTEN


@pytest.mark.parametrize(
    ("expected", "voxel_mm", "tracer"),
    [(WRITTEN, (1, 6), "FDG"), (MARKED, (1, 2), "FDG"), (MARKED, (1, 6), "Y-90 spheres"), (REFUSED, (1, 6), "FDG")],
)
def test_all_six_ways_agree(expected, voxel_mm, tracer, node, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run, "write_results", lambda *_: None)
    if expected == REFUSED:
        monkeypatch.setattr(series, "denoise_source", lambda source, *_, **__: source.voxels * np.float32(0.7))
    model = model_for(voxel_mm, tmp_path / "model")
    full = save_dicom(tmp_path / "scans" / "p1_full", 2400 * torso(noise=0.1).clip(0), "A", tracer=tracer)
    low = save_dicom(
        tmp_path / "scans" / "p1_25pct", 2400 * torso(noise=0.2, seed=1).clip(0), "A", "Short", tracer=tracer
    )
    found = {}

    assert main(["denoise", str(low), "command", "--model", model, "--device", "cpu"]) == (expected == REFUSED)
    found["denoise"] = of_files("command")

    settings = {"bundle_root": str(BUNDLE_ROOT), "dataset_dir": str(low), "output_dir": "bundle", "model": model}
    config = json.loads((CONFIGS / "inference.json").read_bytes())
    with pytest.raises(SystemExit) if expected == REFUSED else nullcontext():
        run_config(config, settings | {"device": "cpu"}, "inference")
    found["bundle"] = of_files("bundle")

    methods = {"model": load_model(model, "cpu")} | ({} if expected == REFUSED else {"files": Path("command")})
    evaluate(Request(reference=full, low=low, methods=methods), "evaluated")
    cells = {row["method"]: row for row in rows(tmp_path / "evaluated" / "metrics.csv")}
    found |= {f"evaluate {name}": of_cells(cells[name]) for name in methods}

    assert main(["qualify", "patients", "scans", "--out", "qualified", "--model", model, "--device", "cpu"]) == 0
    measurement = store.load(*Path("qualified/measurements").iterdir())
    found["qualify"] = of_words(measurement.failure, "failed its checks")

    scan = read_scan(low).voxels
    anatomy = {"regions": organs(), "region_names": {2: "liver"}, "lesions": masks(PLACES[:1]).astype(int)}
    phantom = Phantom(activity=scan, ct=scan, spacing=SPACING, **anatomy)
    judge = Judge(Subject(phantom, scan, scan, {1.0: read_scan(full).voxels, DOSE: scan}))
    refused, marked, *_ = detection(methods["model"], [judge], "a torso")
    if tracer == "FDG":  # The battery's scans have no headers.
        found["battery"] = REFUSED if refused.value else MARKED if marked.value else WRITTEN

    node.start(model=model, device="cpu")
    send(node.port, [pydicom.dcmread(path) for path in sorted(low.iterdir())])
    (ended,) = wait_for(lambda: node.spool.series("done", "failed"))
    found["node"] = of_words(ended.reason + ended.marks, "failed its checks")

    assert found == dict.fromkeys(found, expected)


def test_a_scan_that_is_refused_before_the_model_runs_stands_in_for_its_result():
    scan = Scan(-torso(), AFFINE)
    voxels, verdict = Runner(IDENTITY)(scan)
    assert voxels is scan.voxels
    assert str(verdict) == "the scan is mostly negative, so it is not PET"


@pytest.mark.parametrize(
    ("traits", "reason"),
    [
        (Traits("F18", 18), ""),
        (Traits(), ""),
        (Traits("Y90", 60), "the nuclide Y90, where it knows F18"),
        (Traits("F18", 2.5), "an age of 2 years, where it knows from 18 up"),
    ],
)
def test_a_nuclide_or_an_age_that_the_shipped_model_was_not_tested_on_is_out_of_its_range(traits, reason):
    description, scan = Description.load(MODELS / "model.json"), Scan(torso(), AFFINE, traits=traits)

    def verdict(domain):
        return Runner(replace(IDENTITY, description=replace(IDENTITY.description, domain=domain)))(scan)[1]

    assert verdict(description.domain).out_of_range == reason
    assert verdict(widened(description.domain, [traits])).out_of_range == ""
