"""From folders of scans to a report. The command and the bundle both go through `Evaluation`."""

import tempfile
from datetime import date
from pathlib import Path

from tqdm import tqdm

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import dose_in_words
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import Case, load_case
from petdenoise.evaluation.report import plots, statements, tables
from petdenoise.evaluation.report.exports import (
    write_comparisons,
    write_doses,
    write_lesions,
    write_metrics,
    write_unseen,
)
from petdenoise.evaluation.report.gallery import Gallery
from petdenoise.evaluation.report.tally_tables import lesion_tables
from petdenoise.evaluation.request import LOW, REFERENCE, Request, find_cases
from petdenoise.evaluation.results.comparisons import MethodComparison, compare_methods
from petdenoise.evaluation.results.per_case import CaseResult, measure_case
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.reporting.page import write_page
from petdenoise.reporting.pictures import data_uri
from petdenoise.reporting.viewer import viewer_script
from petdenoise.staging import staged


def evaluate(request: Request, out: Path | str, *, challenge: bool = False) -> CohortResult:
    """Write report.html, metrics.csv and lesions.csv to the new folder `out`. Cases are read one at a time.

    Args:
        challenge: Add the Ultra-low Dose PET challenge's measures, which take in the whole field of view.

    Examples:
        >>> cohort = evaluate(Request(reference=Path("full"), methods={"Denoised": Path("denoised")}), "results")
        >>> cohort.counts("Denoised")
        Counts(tp=31, fp=0, fn=2)
    """
    with staged(Path(out)) as folder, tempfile.TemporaryDirectory(dir=folder.parent) as pictures:
        evaluation = Evaluation(request, Path(pictures), challenge=challenge)
        for files in tqdm(evaluation.cases, unit="case", disable=None, leave=False):
            evaluation.measure(files)
        evaluation.write(folder)
    return evaluation.cohort


class Evaluation:
    """The steps of `evaluate`: measure each of `cases`, then write. Pictures wait in the folder `pictures`."""

    def __init__(self, request: Request, pictures: Path, *, challenge: bool = False) -> None:
        self.cases, self.cohort = find_cases(request), CohortResult(request)
        self._region_names, self._gallery = request.label_names(), Gallery(pictures, request)
        self._challenge = challenge

    def measure(self, files: CaseFiles) -> tuple[Case, CaseResult]:
        case = load_case(files, self.cohort.request, self._region_names)
        result = measure_case(case, self.cohort.request, self._challenge)
        self.cohort.add(case, result)
        self._gallery.add(case, result)
        return case, result

    def write(self, folder: Path) -> None:
        cohort, request = self.cohort, self.cohort.request
        _require_phantom(cohort)
        folder.mkdir()
        write_metrics(cohort, folder / "metrics.csv")
        write_lesions(cohort, list(request.methods), folder / "lesions.csv")
        if request.low:
            write_lesions(cohort, [LOW, *request.filters], folder / "baselines.csv")
        if cohort.by_dose():
            write_doses(cohort, folder / "doses.csv")
        if request.lesions:
            write_unseen(cohort, folder / "unseen.csv")
        if comparisons := compare_methods(cohort):
            write_comparisons(comparisons, folder / "comparisons.csv")
        self._gallery.move_images(folder)
        _write_report(cohort, comparisons, self._gallery, folder / "report.html")


def _require_phantom(cohort: CohortResult) -> None:
    if cohort.request.nema_ratio and not any(result.phantom for result in cohort.results(REFERENCE)):
        remedy = "Give a phantom with at least four visible spheres, or leave out --nema-ratio"
        raise InputError(cohort.request.reference, "shows no NEMA image-quality phantom", remedy)


def _write_report(cohort: CohortResult, comparisons: list[MethodComparison], gallery: Gallery, path: Path) -> None:
    methods = cohort.request.methods
    any_lesions = any(cohort.real_lesions(name) for name in cohort.request.images)
    write_page(
        "evaluation.html",
        path,
        today=date.today().isoformat(),
        cohort=cohort,
        gallery=gallery,
        script=viewer_script() if gallery.cards else None,
        statements={name: statements.statements(cohort, name) for name in methods},
        caveats=statements.caveats(cohort),
        doses=list(tables.by_dose(cohort)),
        differences=list(tables.differences(comparisons)),
        dose_in_words=dose_in_words,
        overview=tables.lesion_overview(cohort),
        detection=[tables.detection(cohort)] if any_lesions else [],
        breakdowns={
            name: [
                *lesion_tables(cohort.lesions_of_patients(name), list(cohort.patients), name),
                *tables.patient_traits(cohort, name),
            ]
            for name in methods
        },
        uptake=list(tables.uptake(cohort)),
        amyloid=list(tables.amyloid(cohort)),
        phantoms=list(tables.phantoms(cohort)),
        fidelity=list(tables.fidelity(cohort)),
        regions=list(tables.by_region(cohort)),
        froc=data_uri(plots.froc(cohort)) if any_lesions else None,
        bland_altman=data_uri(plots.bland_altman(cohort)) if any_lesions else None,
        histograms=data_uri(plots.joint_histograms(cohort)),
    )
