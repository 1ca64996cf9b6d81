"""`petdenoise inspect`"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from petdenoise.errors import plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", type=Path, help="a file or a folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run(arguments: argparse.Namespace) -> int:
    from petdenoise.scans import find_scans
    from petdenoise.scans.inspection import describe_scan
    from petdenoise.scans.notes import describe_grid

    found = find_scans(arguments.input)
    if not found.skipped:
        found.require_any(arguments.input)
    scans = [describe_scan(files) for files in found.scans]
    if arguments.json:
        skipped = [{"path": str(file.path), "kind": file.kind} for file in found.skipped]
        refused = [{"path": error.subject, "cause": error.cause, "remedy": error.remedy} for error in found.refused]
        print(json.dumps({"scans": scans, "skipped": skipped, "refused": refused}, indent=2))
        return 0
    for files, scan in zip(found.scans, scans, strict=True):
        print(scan["path"])
        for label, text in _lines(scan, describe_grid(files)):
            print(f"  {label:<10}{text}")
        print()
    for error in found.refused:
        print(f"Refused: {error}")
    for kind, count in found.skipped_kinds.items():
        where = os.path.commonpath([file.path for file in found.skipped if file.kind == kind]) or "."
        print(f"Skipped: {where}: {plural(count, f'{kind} file')}")
    print(f"{plural(len(scans), 'PET scan')} can be read.")
    return 0


def _lines(scan: dict[str, Any], grid: str) -> list[tuple[str, str]]:
    lines = [("format", f"{scan['format']}, {plural(scan['files'], 'file')}")]
    if "series_uid" in scan:
        lines += [
            ("series", f"{scan['series_number'] or ''} {scan['description']}".strip()),
            ("UID", scan["series_uid"]),
        ]
    suv, (least, most) = scan["suv_method"], scan["suv_factor_range"] or (None, None)
    if least is not None:
        suv = f"× {least:.6g}{'' if least == most else f' to {most:.6g}'} ({suv})"
    lines += [
        ("tracer", scan["tracer"] or "not given"),
        ("units", scan["units"] or "not given"),
        ("geometry", f"{grid}, axes {scan['orientation']}"),
        ("SUV", suv),
    ]
    if scan["denoised"]:
        lines.append(("denoised", f"{scan['denoised']} (`denoise` skips it)"))
    return lines + [("note", note) for note in scan["notes"]]
