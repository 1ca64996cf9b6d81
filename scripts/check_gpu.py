"""Run each CUDA path once: training in mixed precision, resuming, several processes, and inference against the CPU's.

    python scripts/check_gpu.py [--method NAME ...]
    python scripts/check_gpu.py --device cpu --small     the same code on a machine without a GPU

Run it in a checkout, on Linux: it takes its scans from the tests. Networks, patches and batches have their real
size, so that the timings hold for real runs. The exit status is 1 if any check fails.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import run as run_bundle
from torch.nn.utils import parameters_to_vector

from petdenoise import InputError, denoise_path, load_model, read_scan
from petdenoise.denoising.model import SHIPPED, load_network
from petdenoise.denoising.runtime import torch_predictor
from petdenoise.resources import BUNDLE_ROOT, CONFIGS, method_names
from petdenoise.training.engine.precision import require_device
from petdenoise.training.run.settings import read_config, run_config

sys.path.append(str(BUNDLE_ROOT / "tests"))
from training import toys

DEFAULT = "default"
# Those named `shipped` train the same networks on the public data.
METHODS = [DEFAULT, *(name for name in method_names() if "shipped" not in name)]
_MOST_APART = 0.005
"""Of the peak. docs/distribution.md gives this bound for the bundle against the command."""
_MOST_SKIPPED = 0.25
"""Float16 skips a step when it overflows, which should be rare."""


class Stop(BaseException):
    """Ends a run as Ctrl-C does."""


@dataclass(frozen=True)
class Checks:
    """Each method makes one check, and returns whether it passed and what it measured."""

    folder: Path
    device: str
    small: bool

    def settings(self, method: str, precision: str) -> dict[str, Any]:
        """Two short epochs, of which the first is pretraining if the method has any."""
        short = {"max_epochs": 2, "steps_per_epoch": 2 if self.small else 10, "val_interval": 1}
        settings: dict[str, Any] = {"classifier_settings": short} if method.startswith("ouyang") else {}
        if read_config(overlays_of(method)).get("pretrain_epochs"):
            settings["pretrain_epochs"] = 1
        if self.small:
            tiny = {"patch_size": [16, 16, 16], "batch_size": 1} if method == DEFAULT else toys.small(method)
            settings |= {name.replace("__", "#"): value for name, value in tiny.items()}
        paths = {"dataset_dir": str(self.folder / "cohort"), "output_dir": tempfile.mkdtemp(dir=self.folder)}
        return settings | short | paths | {"precision": precision}

    def training(self, method: str, precision: str) -> tuple[bool, str]:
        """Stop after the first epoch, resume, and export."""
        settings, steps = self.settings(method, precision) | {"device": self.device}, []
        with suppress(Stop):
            train(method, settings, steps, stop=True)
        train(method, settings, steps, stop=False)
        seconds, moved = zip(*steps, strict=True)
        resumed, skipped = len(steps) == 2 * settings["steps_per_epoch"], moved.count(False)
        last_epoch = statistics.median(seconds[-settings["steps_per_epoch"] + 1 :])
        result = f"{last_epoch:.3f} s a step; {skipped} of {len(steps)} skipped; {'' if resumed else 'not '}resumed"
        return resumed and skipped <= _MOST_SKIPPED * len(steps), result

    def processes(self) -> tuple[bool, str]:
        """PT-WGAN in float16 under torchrun, on two GPUs if there are two."""
        count = 2 if self.device == "cpu" else min(torch.cuda.device_count(), 2)
        settings, overlay = self.settings("pt_wgan", "float16"), self.folder / "processes.json"
        overlay.write_text(json.dumps(settings))
        files = [CONFIGS / "train.yaml", CONFIGS / "methods/pt_wgan.yaml", overlay, CONFIGS / "multi_gpu_train.yaml"]
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc_per_node={count}"]
        command += ["--local_addr=127.0.0.1", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]
        command += ["-m", "monai.bundle", "run", "training", "--config_file", str([*map(str, files)])]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        if self.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
        written = Path(settings["output_dir"], "models", "model.onnx").exists()
        return written and not done.returncode, f"{count} processes; exit status {done.returncode}"

    def inference(self, name: str, way: str) -> tuple[bool, str]:
        """Against the compiled network on the CPU, in single precision."""
        source, reference = self.folder / "scan.nii", self.folder / f"{name}.nii"
        output, on_cpu = self.folder / f"{name} {way}", load_model(name, device="cpu")
        if not reference.exists():
            denoise_path(source, reference, on_cpu.with_predictor(on_cpu.predict))
        start = time.perf_counter()
        if way == "command":
            denoise_path(source, output / source.name, name, device=self.device)
        elif way == "network":
            predict = torch_predictor(load_network(SHIPPED[name]).to(self.device))
            denoise_path(source, output / source.name, on_cpu.with_predictor(predict))
        else:
            paths = {"config_file": CONFIGS / "inference.json", "bundle_root": BUNDLE_ROOT}
            paths |= {"dataset_dir": source, "output_dir": output}
            texts = {key: str(path) for key, path in paths.items()}
            run_bundle("inference", model=name, device=self.device, logging_file=False, **texts)
        seconds = time.perf_counter() - start
        expected = read_scan(reference).voxels
        apart = np.abs(read_scan(output).voxels - expected).max() / expected.max()
        return apart <= _MOST_APART, f"{seconds:.1f} s for {expected.size / 1e6:.1f} million voxels; {apart:.1e} apart"


def overlays_of(method: str) -> list[str]:
    return [] if method == DEFAULT else [method]


def train(method: str, settings: dict[str, Any], steps: list[tuple[float, bool]], *, stop: bool) -> None:
    """Add to `steps` each step's seconds, and whether it changed the weights."""
    parser = run_config(read_config(overlays_of(method)), settings, "initialize")
    trainer, before = parser.get_parsed_content("train#trainer"), {}

    def weights() -> torch.Tensor:
        return parameters_to_vector(weight.detach().contiguous() for weight in trainer.network.parameters())

    @trainer.on(Events.ITERATION_STARTED)
    def start() -> None:
        if stop and trainer.state.epoch > 1:
            raise Stop
        before.update(weights=weights(), time=time.perf_counter())

    @trainer.on(Events.ITERATION_COMPLETED)
    def finish() -> None:
        moved = not torch.equal(before["weights"], weights())  # This waits for the GPU.
        steps.append((time.perf_counter() - before["time"], moved))

    for step in range(len(parser["training"])):
        parser.get_parsed_content(f"training::{step}")


def all_checks(checks: Checks, methods: list[str]) -> Iterator[tuple[str, Callable[[], tuple[bool, str]]]]:
    has_bfloat16 = checks.device == "cpu" or torch.cuda.is_bf16_supported(including_emulation=False)
    for method in methods:
        for precision in ["float16", "bfloat16"] if has_bfloat16 else ["float16"]:
            yield f"Train {method} in {precision}", partial(checks.training, method, precision)
    if "pt_wgan" in methods:
        yield "Train pt_wgan under torchrun", checks.processes
    for name in SHIPPED if DEFAULT in methods else ():
        for way in ("command", "network", "bundle"):
            yield f"Denoise with {name}: the {way}", partial(checks.inference, name, way)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or cpu")
    parser.add_argument("--small", action="store_true", help="tiny networks, patches and scans")
    parser.add_argument("--method", action="append", choices=METHODS, help="only this one; default brings inference")
    arguments = parser.parse_args(argv)
    try:
        require_device(arguments.device)
    except InputError as error:
        parser.error(str(error))
    name = "the CPU" if arguments.device == "cpu" else torch.cuda.get_device_name(arguments.device)
    rows, start = [], time.perf_counter()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        toys.write_cohort(folder / "cohort")
        toys.write(folder / "scan.nii", np.tile(toys.pair(0)[0], (2, 1, 1) if arguments.small else (16, 5, 5)))
        for title, check in all_checks(Checks(folder, arguments.device, arguments.small), arguments.method or METHODS):
            try:
                passed, result = check()
            except Exception as error:  # One broken path must not hide the others.
                traceback.print_exc()
                passed, result = False, type(error).__name__
            rows.append((title, "passed" if passed else "FAILED", result))
            print(f"{title}: {rows[-1][1]}", file=sys.stderr)
    print(f"PyTorch {torch.__version__} on {name}: {time.perf_counter() - start:.0f} s\n")
    print("| Check | Outcome | Measured |\n|---|---|---|", *(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    return int(any(outcome != "passed" for _, outcome, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
