"""Time each paper's method on the bundle's trainer and in a plain PyTorch loop with the same mathematics.

    python scripts/benchmark_training.py [ouyang] [pt_wgan] [--steps N] [--precision float32] [--set NAME=VALUE]

Both start from the same weights and take the same batches, at the paper's size, on one CPU thread. The
table gives CPU seconds, and how far apart the two losses are after the last step.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from ignite.engine import Events
from torch import Tensor, nn
from torch.nn import functional

from petdenoise.networks.ouyang import UpConvolution
from petdenoise.networks.pt_wgan import PenalisedLeakyReLU
from petdenoise.training.data.datasets import CachedScans
from petdenoise.training.run.settings import read_config, run_config
from petdenoise.training.trainer import Trainer

Batch = dict[str, Tensor]
Step = Callable[[Batch], float]

SCAN_SHAPES = {"ouyang": (89, 192, 160), "pt_wgan": (426, 160, 224)}
SETTINGS = {
    "ouyang": {"classifier": {"_target_": "petdenoise.AmyloidClassifier"}},
    "pt_wgan": {"pretrain_epochs": 0},
}


def plain_ouyang(generator: nn.Module, discriminator: nn.Module, classifier: nn.Module) -> Step:
    g_adam, d_adam = (torch.optim.Adam(net.parameters(), 2e-4, (0.5, 0.999)) for net in (generator, discriminator))

    def gram(layer: Tensor) -> Tensor:
        return torch.einsum("bmhw,bnhw->bmn", layer, layer) / layer[0].numel()

    def step(batch: Batch) -> float:
        low, full = batch["image"], batch["label"][:, :, batch["label"].shape[2] // 2, None]
        with torch.no_grad():
            fake = generator(low)
        real_logits, fake_logits = discriminator(full, low)[-1], discriminator(fake, low)[-1]
        loss = functional.binary_cross_entropy_with_logits(real_logits, torch.ones_like(real_logits))
        loss += functional.binary_cross_entropy_with_logits(fake_logits, torch.zeros_like(fake_logits))
        descend(d_adam, loss)
        for _ in range(2):
            fake = generator(low)
            with torch.no_grad():
                real_layers, real_features = discriminator(full, low), classifier(full)
            loss = 100 * functional.l1_loss(fake, full)
            for weight, ours, theirs in zip((1, 1, 1, 0.1), discriminator(fake, low), real_layers, strict=True):
                loss += weight * functional.mse_loss(ours.mean(0), theirs.mean(0))
            for ours, theirs in zip(classifier(fake), real_features, strict=True):
                loss += 1e3 * (ours - theirs).square().sum() / (2 * ours[0].numel() ** 2)
                loss += 1e4 * (gram(ours) - gram(theirs)).square().sum() / (8 * ours.shape[1] ** 2)
            descend(g_adam, loss)
        return float(loss.detach())

    return step


def plain_pt_wgan(generator: nn.Module, critic: nn.Module, _: None) -> Step:
    g_adam, d_adam = torch.optim.Adam(generator.parameters(), 1e-5), torch.optim.Adam(critic.parameters(), 1e-4)

    def step(batch: Batch) -> float:
        *for_critic, (low, full) = zip(batch["image"].chunk(5), batch["label"].chunk(5), strict=True)
        for noisy, real in for_critic:
            with torch.no_grad():
                fake = generator(noisy)
            share = torch.rand(len(real), 1, 1, 1, 1)
            mix = (share * real + (1 - share) * fake).requires_grad_()
            slope = torch.autograd.grad(critic(mix)[-1].sum(), mix, create_graph=True)[0].flatten(1).norm(dim=1)
            descend(d_adam, critic(fake)[-1].mean() - critic(real)[-1].mean() + 10 * (slope - 1).square().mean())
        fake = generator(low)
        loss = 1e7 * 2500 / 32767 * functional.mse_loss(fake, full) - critic(fake)[-1].mean()
        descend(g_adam, loss)
        return float(loss.detach())

    return step


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def with_stock_layers(network: nn.Module | None) -> nn.Module | None:
    """A copy in which our faster layers are the PyTorch layers that they derive from."""
    network = deepcopy(network)
    for layer in network.modules() if network else ():
        if isinstance(layer, UpConvolution | PenalisedLeakyReLU):
            layer.__class__ = type(layer).__base__
    return network


def random_scan(shape: tuple[int, ...]) -> Batch:
    label = 2 * torch.rand(1, *shape)
    return {"image": torch.poisson(10 * label) / 10, "label": label, "spacing": torch.full((3,), 2.0)}


def time_plain(step: Step, batches: list[Batch]) -> tuple[float, float]:
    """Seconds for a step, with no loading, and the last loss."""
    seconds = []
    for number, batch in enumerate(batches):
        torch.manual_seed(number)
        start = time.process_time()
        loss = step(batch)
        seconds.append(time.process_time() - start)
    return statistics.median(seconds[1:]), loss


def time_ours(trainer: Trainer, batches: list[Batch]) -> tuple[float, float, float]:
    """Seconds for a step, those of it spent loading, and the last loss. Each loaded batch gives way to ours."""
    stamps: list[float] = []
    for event in (Events.GET_BATCH_STARTED, Events.ITERATION_STARTED, Events.ITERATION_COMPLETED):
        trainer.add_event_handler(event, lambda: stamps.append(time.process_time()))

    @trainer.on(Events.ITERATION_STARTED)
    def swap_batch() -> None:
        torch.manual_seed(trainer.state.iteration - 1)
        trainer.state.batch = batches[trainer.state.iteration - 1]

    trainer.run()
    start, loaded, end = np.reshape(stamps, (-1, 3))[1:].T
    return statistics.median(end - start), statistics.median(loaded - start), trainer.state.output["loss"]


def compare(method: str, steps: int, overrides: dict[str, Any], folder: Path) -> str:
    """One row of the table. A further first step warms up, and is not timed."""
    torch.set_num_threads(1)
    scans = CachedScans({method: partial(random_scan, SCAN_SHAPES[method])}, folder)
    settings = {"phantoms": None, "training_scans": scans, "train#handlers": []}
    settings |= {"max_epochs": 1, "steps_per_epoch": steps + 1}
    parser = run_config(read_config([method]), SETTINGS[method] | settings | overrides, "initialize")
    batches = list(parser.get_parsed_content("train#dataloader"))
    names = ["network", "discriminator" if method == "ouyang" else "critic", "perception"]
    plain_loop = plain_ouyang if method == "ouyang" else plain_pt_wgan
    plain, plain_loss = time_plain(
        plain_loop(*(with_stock_layers(parser.get_parsed_content(name)) for name in names)), batches
    )
    ours, loading, loss = time_ours(parser.get_parsed_content("train#trainer"), batches)
    apart = abs(loss / plain_loss - 1)
    return f"| {method} | {plain:.2f} | {ours:.2f} | {plain / ours:.1f} | {loading / ours:.1%} | {apart:.1e} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*", default=list(SETTINGS))
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    arguments = parser.parse_args()
    overrides = {name: yaml.safe_load(value) for name, value in (text.split("=", 1) for text in arguments.set)}
    overrides |= {"precision": arguments.precision, "device": "cpu"}
    print("| Method | Plain loop (s) | Trainer (s) | Speed-up | Loading | Losses differ by |\n" + "|---" * 6 + "|")
    # A process for each method, so that the trainer's memory settings never reach a plain loop.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for method in arguments.methods:
            print(pool.submit(compare, method, arguments.steps, overrides, Path(folder)).result(), flush=True)


if __name__ == "__main__":
    main()
