"""`qualify phantom`: from a phantom's scans to its recovery, EARL's verdicts and the filter that harmonises it."""

from collections.abc import Sequence
from pathlib import Path

from petdenoise import __version__
from petdenoise.denoising.runner import Runner
from petdenoise.errors import InputError
from petdenoise.qualification.examinations import Extras, extras_of, find_examinations, full_dose_protocol
from petdenoise.qualification.images import source_of
from petdenoise.qualification.pages import percent, series_named
from petdenoise.qualification.phantom.durations import PhantomScans
from petdenoise.qualification.phantom.filling import Filling
from petdenoise.qualification.phantom.report import write_results
from petdenoise.qualification.phantom.statements import PhantomResults
from petdenoise.reporting.page import Statement
from petdenoise.staging import staged

DOSES = (0.5, 0.25)


def qualify_phantom(
    series: Path,
    out: Path,
    filling: Filling,
    runner: Runner,
    standard: str = "EARL2",
    doses: Sequence[float] = (),
    extras: Extras | None = None,
) -> list[Statement]:
    """Write the report and the tables to the new folder `out`. Returns the findings in plain words.

    Args:
        standard: The one to harmonise to.
        doses: Shares of the counts to simulate, if no shorter scans are given; by default `DOSES`.
        extras: Where the further images are that the model takes, if not among the scans.
    """
    with staged(out) as folder:
        lower = [dose for dose in doses if dose < 1]
        (examination,) = find_examinations(series, lower, one_object=True, extras=extras_of(runner, extras))
        if examination.part:
            raise InputError(series, "holds two halves", "Give the phantom's whole scan, and any shorter ones")
        phantom = PhantomScans(examination, filling, runner)
        durations = list(phantom.durations(standard, () if examination.shorter else lower if doses else DOSES))
        seconds = full_dose_protocol(examination).seconds
        results = PhantomResults(durations, standard, phantom.is_judged, seconds, source_of(examination))
        statements = list(results.statements(filling))
        scans = {1.0: examination.full} | dict(sorted(examination.shorter.items(), reverse=True))
        named = {"series" + f" at {percent(dose)}" * (dose < 1): series_named(scan) for dose, scan in scans.items()}
        settings = {**named, "filling": filling, **runner.record, "version of petdenoise": __version__}
        folder.mkdir()
        write_results(folder, results, statements, settings, examination.full, phantom.spacing)
    return statements
