"""The one trainer that every method runs on, and its validator."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from ignite.metrics import Metric
from monai import engines
from monai.data.utils import set_rnd
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader

from petdenoise.errors import InputError
from petdenoise.threads import reuse_freed_memory
from petdenoise.training.engine.loss_scales import LossScales
from petdenoise.training.engine.precision import choose_type, mixed, use_channels_last
from petdenoise.training.objective import Objective, Values
from petdenoise.training.updater import Updater

Batch = Mapping[str, Tensor]
Inferer = Callable[[Batch, nn.Module], Tensor | dict[str, Tensor]]


@dataclass(frozen=True, kw_only=True)
class Adversary:
    """A discriminator or critic, and how it is trained. Losses take its features as `discriminator.KEY`.

    Attributes:
        loss: Takes a function that scores volumes, the real volumes and the generated ones.
        own_batches: Each of its steps takes a fresh share of the loader's batch, and the generator the last.
        start_epoch: Epochs for which the generator is first trained alone.
    """

    updater: Updater
    loss: Callable[[Callable[[Tensor], Tensor], Tensor, Tensor], Tensor]
    own_batches: bool = False
    start_epoch: int = 0


class Trainer(engines.Trainer):
    """Each iteration updates the adversary, if there is one, and then the generator.

    Every epoch is seeded from `seed` and its own number, so a checkpoint needs no random state.

    Args:
        extractors: Frozen networks whose features the losses take, by name.
        precision: `auto`, `float32`, `bfloat16` or `float16`.

    Attributes:
        parts: Everything that a checkpoint holds, by name. A handler with state adds itself.
    """

    def __init__(
        self,
        *,
        device: torch.device | str,
        max_epochs: int,
        train_data_loader: DataLoader,
        inferer: Inferer,
        objective: Objective,
        generator: Updater,
        adversary: Adversary | None = None,
        extractors: Mapping[str, nn.Module | None] | None = None,
        precision: str = "auto",
        seed: int = 0,
        train_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(device, max_epochs, train_data_loader, decollate=False)
        device = self.state.device
        dtype = choose_type(precision, device)
        self.objective, self.generator, self.adversary, self.seed = objective, generator, adversary, seed
        self.network = generator.network
        self._updaters = {"generator": generator} | ({"discriminator": adversary.updater} if adversary else {})
        networks = {name: network for name, network in (extractors or {}).items() if network is not None}
        networks |= {name: updater.network for name, updater in self._updaters.items()}
        for network in networks.values():
            use_channels_last(network.to(device))
        self._predict = mixed(lambda batch: inferer(batch, self.network), device, dtype)
        self._extractors = {name: mixed(net, device, dtype) for name, net in networks.items() if name != "generator"}
        self._scales = LossScales(device, dtype)
        self._history: list[dict[str, float]] = []
        self.parts: dict[str, Any] = {"scaler": self._scales}
        for name, updater in self._updaters.items():
            self.parts |= {name: updater.network, f"{name}_optimizer": updater.optimizer}
        self._check_objective()
        self.add_event_handler(Events.STARTED, reuse_freed_memory)
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._finish_epoch)
        self._register_handlers(train_handlers)

    @property
    def pretraining(self) -> bool:
        """Whether the adversary has yet to join."""
        return self.adversary is not None and self.state.epoch <= self.adversary.start_epoch

    def _check_objective(self) -> None:
        if all(term.extractors or term.optional for term in self.objective.terms.values()):
            raise InputError("losses", "none compares the prediction itself", "Give one, such as L1, a weight")
        for name, term in self.objective.terms.items():
            if absent := term.extractors - self._extractors.keys():
                raise InputError(f"losses#{name}", f"needs a {absent.pop()}", "Declare one, or set its weight to 0")
        if self.adversary and self.adversary.start_epoch >= self.state.max_epochs:
            raise InputError("max_epochs", "ends the run during pretraining", "Raise it, or lower pretrain_epochs")

    def _start_epoch(self) -> None:
        seed = int(np.random.SeedSequence([self.seed, self.state.epoch, self.state.rank]).generate_state(1)[0])
        torch.manual_seed(seed)
        set_rnd(self.data_loader.dataset, seed)  # type: ignore[union-attr]
        self._history.clear()
        self._share_weights()
        if self.adversary and self.state.epoch == self.adversary.start_epoch + 1:
            self.generator.optimizer.state.clear()  # Pretraining hands over its weights and nothing else.
        for updater in self._updaters.values():
            updater.network.train()

    def _finish_epoch(self) -> None:
        self._share_weights()
        for updater in self._updaters.values():
            self._require_finite("a weight", updater.network.state_dict().values())
        self.state.metrics = {name: float(np.mean([step[name] for step in self._history])) for name in self._history[0]}

    def _share_weights(self) -> None:
        """Give every process the first one's weights and batch statistics."""
        if distributed.is_initialized():
            for updater in self._updaters.values():
                for tensor in updater.network.state_dict().values():
                    shared = tensor.contiguous()
                    distributed.broadcast(shared, src=0)
                    tensor.copy_(shared)

    def _require_finite(self, what: str, tensors: Iterable[Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise InputError(
                f"epoch {self.state.epoch}, step {self.state.iteration}",
                f"{what} is not finite, so training stopped; the last epoch's checkpoint is unchanged",
                "Resume with precision set to float32, or start anew with a lower learning_rate",
            )

    def _iteration(self, engine: Any, batchdata: dict[str, Tensor]) -> dict[str, float]:
        for updater in self._updaters.values():
            updater.set_step(self.state.iteration - 1)
        batch = {key: value.to(self.state.device, non_blocking=True) for key, value in batchdata.items()}
        own_batches = self.adversary.updater.steps if self.adversary and self.adversary.own_batches else 0
        shares = [Values(share, self._active_extractors()) for share in _divide(batch, own_batches + 1)]
        losses: dict[str, Tensor] = {}
        if self.adversary is None or self.pretraining:
            for values in shares:
                losses = self._train_generator(values)
        else:
            shared = None if own_batches else self._with_prediction(shares[-1])
            for step in range(self.adversary.updater.steps):
                with torch.no_grad():
                    values = shared or self._with_prediction(shares[step])
                losses["discriminator"] = self._train_adversary(self.adversary, values)
            losses |= self._train_generator(shares[-1])
        self._history.append({name: loss.item() for name, loss in losses.items()})
        return self._history[-1]

    def _active_extractors(self) -> dict[str, Any]:
        return {
            name: call for name, call in self._extractors.items() if name != "discriminator" or not self.pretraining
        }

    def _with_prediction(self, values: Values) -> Values:
        values.set_prediction(self._predict(values))
        return values

    def _train_adversary(self, adversary: Adversary, values: Values) -> Tensor:
        def score(volumes: Tensor) -> Tensor:
            return self._extractors["discriminator"](volumes, values["image"])[-1]

        loss = adversary.loss(score, values["label"], values["pred"].detach())
        self._require_finite("the discriminator's loss", [loss])
        adversary.updater.update(loss, self._scales.scaler("discriminator", loss, adversary.updater.network))
        return loss

    def _train_generator(self, values: Values) -> dict[str, Tensor]:
        for step in range(self.generator.steps):
            # The first step reuses what the adversary was shown: the generator has not changed since.
            if step or "pred" not in values:
                self._with_prediction(values)
            losses = self.objective(values)
            losses["loss"] = torch.stack(list(losses.values())).sum()
            self._require_finite("the loss", [losses["loss"]])
            self.generator.update(losses["loss"], self._scales.scaler("generator", losses["loss"], self.network))
        return losses


def _divide(batch: Batch, count: int) -> list[Batch]:
    return [
        dict(zip(batch, share, strict=True)) for share in zip(*(v.chunk(count) for v in batch.values()), strict=True)
    ]


class Validator(engines.Evaluator):
    """Predicts whole scans. Its output's `loss` sums the terms that need no other network."""

    def __init__(
        self,
        *,
        device: torch.device | str,
        val_data_loader: DataLoader,
        network: nn.Module,
        inferer: Inferer,
        objective: Objective,
        key_val_metric: dict[str, Metric],
        additional_metrics: dict[str, Metric] | None = None,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(
            device,
            val_data_loader,
            key_val_metric=key_val_metric,
            additional_metrics=additional_metrics,
            metric_cmp_fn=lambda new, best: new < best,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.network, self.inferer, self.objective = network, inferer, objective

    def _iteration(self, engine: Any, batchdata: dict[str, Tensor]) -> Values:
        values = Values({key: value.to(self.state.device) for key, value in batchdata.items()}, {})
        with self.mode(self.network):
            values["pred"] = self.inferer(values, self.network)
            values["loss"] = sum(self.objective(values).values())
        return values
