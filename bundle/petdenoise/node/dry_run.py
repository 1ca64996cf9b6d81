"""What the node would do with each series of a folder. Only headers are read, and nothing is written or sent."""

from collections import defaultdict
from pathlib import Path

from petdenoise.denoising.model import load_model, model_folder
from petdenoise.errors import InputError, plural
from petdenoise.node.completeness import declared_files
from petdenoise.node.entries import TEST_MODEL
from petdenoise.node.routing import Choice, choose, slice_header, with_approval
from petdenoise.node.settings import Settings
from petdenoise.qualification.approval import read_approval
from petdenoise.scans import find_scans
from petdenoise.scans.dicom import kinds
from petdenoise.scans.dicom.file import DicomFile, FileReader


def dry_run_rows(settings: Settings, folder: Path) -> list[dict[str, object]]:
    """One entry for each series, which the node tells apart by their study's and their own UID."""
    for name in set(settings.models) - {TEST_MODEL}:
        model_folder(name)
    series: dict[tuple[str, str], list[DicomFile]] = defaultdict(list)
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    for file in filter(None, map(FileReader().read, paths)):
        if uid := file.header.text("SeriesInstanceUID"):
            series[file.header.text("StudyInstanceUID"), uid].append(file)
    if not series:
        raise InputError(folder, "is not a folder with DICOM series", "Give one that the scanner has exported")
    approvals = [read_approval(path) for path in settings.approved]
    scans = {each.paths[0]: each for each in find_scans(folder).scans} if approvals else {}
    models = {name: load_model(name, "cpu") for name in settings.models} if approvals else {}
    rows = []
    for files in series.values():
        choice = choose(settings, slice_header(files))
        if not choice.skip and (scan := next((scans[file.path] for file in files if file.path in scans), None)):
            choice = with_approval(choice, scan, models[choice.model], approvals, settings)
        rows.append(_row(settings, files, choice))
    return rows


def _row(settings: Settings, files: list[DicomFile], choice: Choice) -> dict[str, object]:
    header, images = slice_header(files), len({file.header.text("SOPInstanceUID") for file in files})
    declared = 0 if choice.cropped else max(declared_files(file) or 0 for file in files)
    outcome = f"skipped: {choice.skip}" if choice.skip else _treatment(choice)
    if not choice.skip and images < declared:
        outcome = f"fails: only {images} of {declared} images are there. Whole, it would be {outcome}"
    return {
        "folder": str(files[0].path.parent),
        "description": kinds.series_description(header),
        "tracer": kinds.tracer_name(header),
        "images": images,
        "rule": choice.rule,
        "model": None if choice.skip else choice.model,
        "outcome": outcome,
        "original_forwarded": bool(settings.originals or choice.skip or images < declared),
    }


def _treatment(choice: Choice) -> str:
    parts = [
        f"denoised with the model {choice.model}, strength {choice.strength:g}",
        "" if choice.grain is None else f"grain {choice.grain:g}",
        "each frame alone" if choice.frames == "alone" else "",
        f"also harmonised by {choice.harmonise:g} mm" if choice.harmonise else "",
        "with evidence" if choice.evidence else "",
        f"marked {choice.unqualified}" if choice.objection else "",
    ]
    return ", ".join(filter(None, parts))


def dry_run_text(settings: Settings, folder: Path) -> str:
    lines = []
    for row in dry_run_rows(settings, folder):
        facts = (row["description"], row["tracer"], plural(int(str(row["images"])), "image"))
        lines.append(f"{row['folder']}: {', '.join(map(str, filter(None, facts)))}")
        lines.append(f"  {'rule ' + str(row['rule']) if row['rule'] else 'no rule'}: {row['outcome']}")
        lines += ["  the original is forwarded unchanged"] * bool(row["original_forwarded"])
    return "\n".join(lines)
