"""From halves, frames or gates and a method's results to a report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from skimage.measure import label
from tqdm import tqdm

from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.parts import LAST_TWO
from petdenoise.errors import InputError
from petdenoise.evaluation.case_images import add_filters, complete_methods, read_images, read_map
from petdenoise.evaluation.independent.cases import find_independent_cases
from petdenoise.evaluation.independent.report import write_report
from petdenoise.evaluation.independent.scores import PartnerScorer
from petdenoise.evaluation.request import LOW, REFERENCE, Request, axial_affine_of, require_unseen_by_models
from petdenoise.evaluation.results.per_case import CaseResult, ImageResult
from petdenoise.evaluation.results.pooled import CohortResult
from petdenoise.measures.pairs import NoisyPair
from petdenoise.scans import Scan, ScanFiles
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Volume
from petdenoise.staging import staged
from petdenoise.training.data.independent import require_independent

_CHANCE = 0.03
"""An estimate of the error is off by less than this share of the pair's mean squared difference."""


def evaluate_independent(request: Request, out: Path | str, *, frames: Sequence[int] = LAST_TWO) -> CohortResult:
    """Write report.html, metrics.csv and comparisons.csv to the new folder `out`.

    Args:
        request: Its `reference` is a cohort of halves, frames or gates, or the partners of the scans in `low`.
        frames: Those of a dynamic or gated scan that are partners.

    Examples:
        >>> evaluate_independent(Request(reference=Path("halves"), methods={"Ours": Path("denoised")}), "results")
    """
    unused = {"--regions": request.regions, "--region-names": request.region_names, "--ct": request.ct}
    for option, value in (unused | {"--amyloid": request.amyloid_cutoff, "--nema-ratio": request.nema_ratio}).items():
        if value is not None:
            raise InputError(option, "needs a full-dose reference", "Leave out it or --independent")
    with staged(Path(out)) as folder:
        cases = find_independent_cases(request, frames)
        require_unseen_by_models(request, cases)
        # The inputs are always known, so they are compared with each method.
        cohort = CohortResult(replace(request, low=request.low or request.reference))
        cohort.cases += (_score(files, request) for files in tqdm(cases, unit="case", disable=None, leave=False))
        folder.mkdir()
        write_report(cohort, folder)
    return cohort


def _score(files: CaseFiles, request: Request) -> CaseResult:
    # The results share the input's units, so it is the partner that is brought to the others' scale.
    turned = replace(files, images={"full": files.images["low"], "low": files.full})
    images, units, _ = read_images(turned, request.match_scale)
    images[LOW], partner = images.pop(REFERENCE), images[LOW]
    grid = Scan(images[LOW], axial_affine_of(files.images["low"]))
    pair = NoisyPair.of(images[LOW], partner, as_axial(grid.voxels, grid.affine)[1])
    require_independent(pair, files.images["low"], files.full)
    scorer = PartnerScorer.of(pair)
    for name, scan in files.results.items():
        _require_of_input(scorer, images[name], scan, files)
    verdicts = complete_methods(images, grid.affine, request, files)
    add_filters(images, grid.affine, request, pair.partner, scorer.mask)
    lesions = None if (masks := read_map(files, "lesions", grid)) is None else label(masks)
    left_out = {"left_out_percent": 100 * pair.changed_share}
    scores = {
        name: ImageResult(scorer.scores(images[name], lesions) | left_out)
        for name in (*request.methods, LOW, *request.filters)
    }
    return CaseResult.of(files, units, scores, verdicts)


def _require_of_input(scorer: PartnerScorer, image: Volume, result: ScanFiles, files: CaseFiles) -> None:
    """A result that has seen its partner's noise would score far too well."""
    error, chance = scorer.error(image), _CHANCE * (scorer.input_noise + scorer.partner_noise)
    if scorer.error_if_swapped(image) > error + chance or error < -chance:
        cause = f"holds noise of {files.full.path}, which is to judge it"
        remedy = "Denoise each half or frame alone, and keep its name, as in p01_half2"
        raise InputError(result.path, cause, remedy)
