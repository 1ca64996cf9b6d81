"""The further images of a job, such as its CT: finding them, reading them and recording them."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from petdenoise.cohorts.anatomy import AnatomyImages
from petdenoise.cohorts.pairing import NamedScan
from petdenoise.denoising.record import Record
from petdenoise.errors import InputError
from petdenoise.jobs.plan import Plan
from petdenoise.scans import Scan, ScanFiles, read_scan
from petdenoise.scans.dicom.identity import checksums


def with_extras(plan: Plan, source: Path | str, extras: Mapping[str, Path | str]) -> Plan:
    """Give each job its own images. In a batch, a scan without them is refused and the others go on."""
    if not extras:
        return plan
    scans = [NamedScan.of(job.files, Path(source)) for job in plan.jobs]
    kinds = [AnatomyImages(kind, Path(str(path)).expanduser(), scans) for kind, path in extras.items()]
    jobs, refused = [], list(plan.found.refused)
    for job, scan in zip(plan.jobs, scans, strict=True):
        try:
            jobs.append(replace(job, extras={images.kind: images.of(scan) for images in kinds}))
        except InputError as error:
            if not plan.is_batch:
                raise
            refused.append(error)
    return replace(plan, jobs=jobs, found=replace(plan.found, refused=refused))


def read_extras(extras: Mapping[str, ScanFiles | Path | str]) -> dict[str, Scan]:
    return {kind: read_scan(files, pet_only=False) for kind, files in extras.items()}


def describe_extras(extras: Mapping[str, Scan]) -> Record:
    """What they add to a record's `source`: a hash of each one's values and their place."""
    hashes = {
        kind: hashlib.sha256(scan.affine.astype("<f4").tobytes() + checksums(scan.voxels)).hexdigest()
        for kind, scan in extras.items()
    }
    return {"with": hashes} if hashes else {}
