"""What to evaluate, and the files of each case."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from petdenoise.cohorts.anatomy import AnatomyImages
from petdenoise.cohorts.case import CaseFiles, with_numbers
from petdenoise.cohorts.folders import Listing, pair_folders
from petdenoise.cohorts.names import TEST
from petdenoise.cohorts.seen import SeenPatients
from petdenoise.cohorts.sources import with_split_of
from petdenoise.denoising.model import Model
from petdenoise.denoising.volume import other_channels
from petdenoise.errors import InputError
from petdenoise.evaluation.baselines import baseline
from petdenoise.measures.regions import region_names_for
from petdenoise.scans import ScanFiles
from petdenoise.scans.geometry.orientation import axial_geometry
from petdenoise.scans.geometry.resampling import require_same_grid
from petdenoise.scans.limits import require_geometry
from petdenoise.scans.scan import Affine
from petdenoise.simulation.freesurfer import FREESURFER_NAMES
from petdenoise.training.split import fixed_by_patient

REFERENCE, LOW, GAUSSIAN = "Reference", "Low dose", "Best Gaussian"

FEWEST_VOXELS = 8
# On a finer grid, the sphere of SUVpeak alone would take gigabytes.
FINEST_VOXEL_MM = 0.1

Source = TypeVar("Source")


@dataclass(frozen=True, kw_only=True)
class Request:
    """Each path is one scan or a folder of scans, in any format that petdenoise reads.

    `reference` and `low` may also be the table or list that training takes.

    Attributes:
        reference: The full-dose scans.
        methods: By name, a method's results, or a model to run on `low`.
        low: The low-dose inputs. They and their best Gaussian filter are measured beside the methods.
        baselines: Further filters of `low` to measure, each at its best for the case: `tv`, `nlm` or `bm4d`.
        lesions: Masks of the true lesions. Without them, the reference's foci stand for the truth.
        regions: Label maps of organs or brain regions.
        region_names: The labels' names; by default a `regions.json` beside `regions`.
        ct: CT images, which define the body.
        extras: By name, the further images that the models take, such as `ct` or `t1`.
        amyloid_cutoff: The uptake ratio from which a brain is positive; without `regions`, only the classifier
            judges. None for other scans.
        nema_ratio: The filling ratio of a NEMA phantom's spheres to its background, if known.
        match_scale: Scale each image to the reference's mean, for images in arbitrary units.
        subset: Leave out the references that no method has a result for, such as those that were trained on.
        cohort: The folder that training takes. If it fixes a test split, the other patients are left out.
    """

    reference: Path
    methods: Mapping[str, Path | Model]
    low: Path | None = None
    baselines: Sequence[str] = ()
    lesions: Path | None = None
    regions: Path | None = None
    region_names: Path | None = None
    ct: Path | None = None
    extras: Mapping[str, Path] = field(default_factory=dict)
    amyloid_cutoff: float | None = None
    nema_ratio: float | None = None
    match_scale: bool = False
    subset: bool = False
    cohort: Path | None = None

    def __post_init__(self) -> None:
        if taken := {REFERENCE, LOW, *self.filters} & set(self.methods):
            raise InputError(min(taken), "is a name that the report uses itself", "Give the method another")
        if self.low is None and any(isinstance(method, Model) for method in self.methods.values()):
            raise InputError("low", "is missing, so the model has nothing to denoise", "Give the low-dose scans")
        for method in self.methods.values():
            if isinstance(method, Model) and not self.extras.keys() >= set(method.description.channels[1:]):
                raise other_channels(method, "Give their folders in `extras`")
        if self.ct and self.extras.get("ct", self.ct) != self.ct:
            raise InputError(self.ct, "is not the CT in `extras`, and a case has only one", "Give both the same path")
        if self.nema_ratio is not None and not self.nema_ratio > 1:
            raise InputError("--nema-ratio", "must be above 1", "Give 4 for spheres filled at 4:1")

    @property
    def images(self) -> list[str]:
        """The names of all that is compared with the reference."""
        return [*self.methods, *([LOW, *self.filters] if self.low else [])]

    @property
    def filters(self) -> list[str]:
        """The names of the filters that are tuned on the low dose."""
        return list(dict.fromkeys([GAUSSIAN, *(baseline(key).name for key in self.baselines)]))

    def label_names(self) -> dict[int, str]:
        names = region_names_for(self.regions, self.region_names)
        return names or ({} if self.amyloid_cutoff is None else FREESURFER_NAMES)


class HasFramesError(InputError):
    """`evaluation.dynamic` takes such scans."""


def require_volume(scan: ScanFiles) -> None:
    if len(scan.shape) > 3:
        raise HasFramesError(scan.path, "is dynamic or gated", "Give one frame, or the frames' sum")
    if min(scan.shape) < FEWEST_VOXELS:
        raise InputError(scan.path, f"is under {FEWEST_VOXELS} voxels thick", "Give a whole 3D scan")


def axial_affine_of(scan: ScanFiles) -> Affine:
    """The affine that the scan has in axial order."""
    require_volume(scan)
    return axial_geometry(scan.shape, scan.affine)[1]


def compared_files(case: CaseFiles) -> dict[str, ScanFiles]:
    """The files that are compared with the reference, by their names in the report."""
    return case.results | ({LOW: case.images["low"]} if "low" in case.images else {})


def find_cases(request: Request, require: Callable[[ScanFiles], None] = require_volume) -> list[CaseFiles]:
    """Pair all files and check their grids, so that a mistake shows before any long work."""
    if request.baselines and not request.low:
        raise InputError("--baselines", "has nothing to filter", "Give the low-dose scans as --low")
    references = Listing.references(request.reference)
    low = Listing.beside(references, request.low) if request.low else None
    methods = {name: Listing.beside(references, at) for name, at in request.methods.items() if isinstance(at, Path)}
    cases = paired_cases(request, references, low, methods, require)
    if request.cohort:
        cases = with_split_of(cases, request.cohort)
    if request.cohort and any(case.split == TEST for case in cases):
        splits = zip(cases, fixed_by_patient(cases, "split"), strict=True)
        cases = [replace(case, split=TEST) for case, split in splits if split == TEST]
    require_unseen_by_models(request, cases)
    return with_numbers(cases)


def require_unseen_by_models(request: Request, cases: Sequence[CaseFiles]) -> None:
    for name, method in request.methods.items():
        if isinstance(method, Model):
            remedy = f"Try {name} on other patients, or evaluate its run's held_out or out_of_fold"
            SeenPatients.by_model(method.folder).require_none(cases, cases, remedy)


def paired_cases(
    request: Request,
    references: Listing,
    low: Listing | None,
    methods: Mapping[str, Listing],
    require: Callable[[ScanFiles], None] = require_volume,
) -> list[CaseFiles]:
    maps = {"lesions": request.lesions, "regions": request.regions}
    images: dict[str, Listing | AnatomyImages] = {
        kind: Listing.images(path, "mask") for kind, path in maps.items() if path
    }
    images |= {"ct": Listing.images(request.ct, "CT")} if request.ct else {}
    images |= {kind: AnatomyImages(kind, path, references.scans) for kind, path in request.extras.items()}
    cases = pair_folders(references, low, methods, images, request.subset)
    for case in cases:
        for each in (case.full, *compared_files(case).values()):
            require(each)
            require_geometry(each.path, each.affine, FINEST_VOXEL_MM)
            require_same_grid(case.full, each)
    return cases


def name_runs(methods: Sequence[tuple[str, Source]]) -> dict[str, Source]:
    """The methods for a `Request`. Those that share a name, such as trainings with different seeds, become `Ours run 1`
    and `Ours run 2`.
    """
    totals = Counter(name for name, _ in methods)
    runs: dict[str, list[Source]] = defaultdict(list)
    named = {}
    for name, source in methods:
        if isinstance(source, Path) and any(
            isinstance(r, Path) and r.resolve() == source.resolve() for r in runs[name]
        ):
            raise InputError(source, f"is given twice as a run of {name}", "Give each run's own results")
        runs[name].append(source)
        label = f"{name} run {len(runs[name])}" if totals[name] > 1 else name
        if label in named:
            raise InputError(label, "is the name of two results", "Give every run just its method's name")
        named[label] = source
    return named


def group_runs(names: Iterable[str]) -> dict[str, list[str]]:
    """For each method, the names of its runs."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"(?<=.) run \d+$", "", name)].append(name)
    return dict(groups)
