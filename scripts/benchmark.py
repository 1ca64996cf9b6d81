"""Time petdenoise and its peers in turn on this machine, and print Markdown tables.

    python scripts/benchmark.py [targets] [reports] [options] [scaling] [commands] [studies] [peers] [large]

With no part named, all but `large` run. A command is timed from process start to exit. The scans are the
public ones in --data, resampled, with noise added inside and outside the body. Needs Linux.
"""

import argparse
import multiprocessing
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import benchmark_work as work

ROOT = Path(__file__).resolve().parents[1]
PETDENOISE = (sys.executable, "-m", "petdenoise")
Row = tuple[str, ...]


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.gigabytes:.2f} GB"


@dataclass
class Bench:
    """Makes each scan once, and times commands on it."""

    folder: Path
    data: Path
    model: str
    repeats: int
    tiny: bool

    @property
    def output(self) -> Path:
        return self.folder / "output"

    def shape(self, name: str) -> tuple[int, ...]:
        *frames, slices, rows, columns = work.SCANS[name].shape
        shrink = 6 if self.tiny else 1
        return (*frames, slices // shrink, rows // shrink, columns // shrink)

    def size(self, name: str) -> str:
        return " × ".join(map(str, self.shape(name)[::-1]))

    def scan(self, name: str, suffix: str = "") -> Path:
        """The scan as a DICOM series, or as a file with this suffix. `real` is the public whole body as it is."""
        if name == "real":
            return self.data / work.SCANS["body"].source
        path = self.folder / f"{name}{suffix}"
        if not path.exists():
            apart(work.make_scan, name, self.shape(name), self.data, path)
        return path

    def quarter_dose(self, name: str) -> tuple[Path, Path]:
        """The scan with noise inserted, and the result of that."""
        low, denoised = self.folder / f"{name}-low", self.folder / f"{name}-low-denoised"
        if not low.exists():
            apart(work.make_quarter_dose, self.scan(name), low)
        shutil.rmtree(denoised, ignore_errors=True)
        run(*PETDENOISE, "denoise", low, denoised, "--model", self.model)
        return low, denoised

    def evaluate(self, name: str, *options: str) -> Cost:
        low, denoised = self.quarter_dose(name)
        return self.time(
            *PETDENOISE, "evaluate", self.scan(name), denoised, "--low", low, "--out", self.output, *options
        )

    def time(self, *command: object, repeats: int = 1) -> Cost:
        """The median of some runs of a command that writes under `output`."""
        costs = []
        for _ in range(repeats):
            shutil.rmtree(self.output, ignore_errors=True)
            costs.append(run(*command))
        return Cost(*map(statistics.median, zip(*costs, strict=True)))

    def denoise(self, source: Path, *options: str, repeats: int = 1) -> Cost:
        return self.time(*PETDENOISE, "denoise", source, self.output, "--model", self.model, *options, repeats=repeats)


def run(*command: object) -> Cost:
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, cwd=ROOT)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        printed = log.read().decode()
        # The battery prints its table and exits with 1 where a target is missed.
        if process.returncode and "| Measure |" not in printed:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{printed}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """Call in a new process. A child's peak memory counts its parent's, so this one must stay small."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def targets(bench: Bench) -> Iterator[Row]:
    body = bench.denoise(bench.scan("body"), repeats=bench.repeats)
    files = bench.denoise(bench.scan("body"), "--model", "identity", repeats=bench.repeats)
    yield "Job", "Measured", "Target"
    yield f"`denoise`, {bench.size('body')} DICOM", str(body), "2 GB"
    yield "The same with `--model identity`", f"{files}, {files.cpu_seconds:.2f} CPU-s", ""
    slices = bench.shape("body")[0]
    crop, slab = (slices, 32, 32) if bench.tiny else (slices, 256, 256), min(slices, 48)
    for runtime, seconds, target in zip(
        ("in plain PyTorch", "on our runtime"), apart(work.time_pt_wgan, (slab, *crop[1:])), (30, 7), strict=True
    ):
        whole = seconds * slices / slab
        job = f"PT-WGAN's generator alone {runtime}, {crop[2]} × {crop[1]} × {slices} (scaled from {slab} slices)"
        yield job, f"{whole:.1f} s: ours is {whole / body.seconds:.1f} times faster", f"{target} times"
    rate, peak = apart(work.network_rates, bench.model, bench.tiny)
    yield (
        "Our network's share of the matrix-product peak",
        f"{rate / peak:.0%} ({rate:.0f} of {peak:.0f} GFLOP/s)",
        "70%",
    )
    yield (
        f"`denoise`, {bench.size('brain')} DICOM",
        str(bench.denoise(bench.scan("brain"), repeats=bench.repeats)),
        "2.5 s",
    )
    yield "`--help`", f"{bench.time(*PETDENOISE, '--help', repeats=bench.repeats).seconds:.2f} s", "0.3 s"


def reports(bench: Bench) -> Iterator[Row]:
    names, qualify = (
        ("real", "body"),
        (*PETDENOISE, "qualify", "patients", "--model", bench.model, "--out", bench.output),
    )
    yield "Job", "The real whole body", f"Body, {bench.size('body')}", "Target"
    plain, reported = (
        [bench.denoise(bench.scan(name), *more, repeats=bench.repeats) for name in names] for more in ((), ["--report"])
    )
    yield "`denoise`", *map(str, plain), ""
    yield "`denoise --report`", *map(str, reported), ""
    yield "Times as long", *(f"{b.seconds / a.seconds:.2f}" for a, b in zip(plain, reported, strict=True)), "1.5"
    yield "`evaluate --low`, at 25% dose", *(str(bench.evaluate(name)) for name in names), "15 s"
    yield "`qualify patients`, four doses", *(str(bench.time(*qualify, bench.scan(name))) for name in names), "40 s"


def options(bench: Bench) -> Iterator[Row]:
    yield "Job", "Measured"
    yield from options_on(bench, "brain", "gated")
    battery = (*PETDENOISE, "battery", "run", "--quick", "--model", bench.model, *["--tests", "crowds"] * bench.tiny)
    yield "`battery run --quick`", str(bench.time(*battery))


def options_on(bench: Bench, static: str, series: str) -> Iterator[Row]:
    yield (
        f"`evaluate --low --baselines tv nlm`, {bench.size(static)}",
        str(bench.evaluate(static, "--baselines", "tv", "nlm")),
    )
    for frames in ("together", "alone"):
        cost = bench.denoise(bench.scan(series), "--frames", frames)
        yield f"`denoise --frames {frames}`, {bench.size(series)}", str(cost)
    if not (model := bench.folder / "diffusion").exists():
        apart(work.make_diffusion_model, model)
    for samples in "14":
        cost = bench.denoise(bench.scan(static), "--model", str(model), "--samples", samples)
        yield f"`denoise --samples {samples}`, an untrained diffusion model, {bench.size(static)}", str(cost)


def scaling(bench: Bench) -> Iterator[Row]:
    yield "`denoise` on", "Once", "Ten times", "Ratio (target: 11 or less)"
    cohort = bench.folder / "cohort"
    cohort.mkdir(exist_ok=True)
    for number in range(10):
        shutil.copy(bench.scan("brain", ".nii.gz"), cohort / f"{number}.nii.gz")
    for what, one, ten in (
        (f"Voxels, from {bench.size('tenth')}", bench.scan("tenth"), bench.scan("body")),
        (f"Scans, {bench.size('brain')} NIfTI", bench.scan("brain", ".nii.gz"), cohort),
    ):
        first, second = bench.denoise(one), bench.denoise(ten)
        yield what, str(first), str(second), f"{second.seconds / first.seconds:.1f}"


def commands(bench: Bench) -> Iterator[Row]:
    out, model = bench.output, bench.model
    api = "import sys, petdenoise; petdenoise.denoise_path(*sys.argv[1:])"
    bundle = (sys.executable, "-m", "monai.bundle", "run", "inference", "--config_file", "configs/inference.json")
    jobs: dict[str, Callable[[str], Cost]] = {
        "`denoise`, .nii.gz": lambda name: bench.denoise(bench.scan(name, ".nii.gz")),
        "`denoise_path` in a new process, DICOM": lambda name: bench.time(
            sys.executable, "-c", api, bench.scan(name), out, model
        ),
        "The bundle's inference, DICOM": lambda name: bench.time(
            *bundle, "--dataset_dir", bench.scan(name), "--output_dir", out
        ),
        "MONAI's import alone": lambda name: bench.time(sys.executable, "-c", "import monai.bundle"),
        "`inspect`, DICOM": lambda name: bench.time(*PETDENOISE, "inspect", bench.scan(name)),
        "`convert --suv`, DICOM to .nii.gz": lambda name: bench.time(
            *PETDENOISE, "convert", bench.scan(name), out / "suv.nii.gz", "--suv"
        ),
    }
    yield "Job", f"Brain, {bench.size('brain')}", f"Body, {bench.size('body')}"
    for job, time_on in jobs.items():
        yield job, str(time_on("brain")), str(time_on("body"))


def studies(bench: Bench) -> Iterator[Row]:
    out = bench.output
    yield "Job", "Measured"
    yield "`demo`", str(bench.time(*PETDENOISE, "demo", out))
    yield "`simulate`, one body", str(bench.time(*PETDENOISE, "simulate", out, "--anatomy", "body", "--count", 1))
    yield from comparisons(bench, "brain")
    soak = ("scripts/soak.py", "--series", 8, "--model", bench.model, "--shape", *bench.shape("brain"))
    job = f"`serve`, started, sent 8 series of {bench.size('brain')} by 4 senders, and drained"
    yield job, f"{bench.time(sys.executable, *soak).seconds:.1f} s"


def comparisons(bench: Bench, name: str) -> Iterator[Row]:
    """The commands that take a reference and its denoised version."""
    reference, test = bench.scan(name), bench.folder / f"{name}-denoised"
    shutil.rmtree(test, ignore_errors=True)
    run(*PETDENOISE, "denoise", reference, test, "--model", bench.model)
    for command in ("evaluate", "study create"):
        cost = bench.time(*PETDENOISE, *command.split(), reference, test, "--out", bench.output)
        yield f"`{command}`, one {name}, {bench.size(name)}", str(cost)


def peers(bench: Bench) -> Iterator[Row]:
    yield f"In a warm process, {bench.size('body')}", "Seconds"
    shutil.rmtree(bench.output, ignore_errors=True)
    for job, seconds in apart(work.time_peers, bench.scan("body"), bench.output, bench.model).items():
        yield job, f"{seconds:.2f}"


def large(bench: Bench) -> Iterator[Row]:
    yield "Job", "Measured"
    yield f"`denoise`, {bench.size('total-body')} DICOM (target: 6 GB)", str(bench.denoise(bench.scan("total-body")))
    yield from options_on(bench, "body", "dynamic")
    yield from comparisons(bench, "body")


PARTS = {part.__name__: part for part in (targets, reports, options, scaling, commands, studies, peers, large)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="the public scans")
    parser.add_argument("--model", default="default")
    parser.add_argument("--repeats", type=int, default=3, help="runs in `targets` and `reports`; the median counts")
    parser.add_argument("--tiny", action="store_true", help="shrink every scan, to check this script")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the scans here, for the next run")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")

    print(f"{work.processor()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        bench = Bench(folder, arguments.data, arguments.model, arguments.repeats, arguments.tiny)
        for name in arguments.parts or list(PARTS)[:-1]:
            print()
            for number, row in enumerate(PARTS[name](bench)):
                print(f"| {' | '.join(row)} |" + ("\n" + "|---" * len(row) + "|") * (number == 0), flush=True)


if __name__ == "__main__":
    main()
