"""The generator's objective: named, weighted losses over the values of one batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from petdenoise.losses.uptake import UptakeLoss

NOISY_TARGET = ("estimate", "steady", "noise_share")
"""The further values of a scan whose `label` has noise of its own: see `loading.Sample`."""

Extractor = Callable[[Tensor, Tensor], list[Tensor]]


class Values(dict[str, Any]):
    """A batch, the prediction `pred`, and features that are computed once, when first asked for.

    The key `NAME.KEY`, such as `discriminator.pred`, is what the extractor `NAME` makes of `KEY`.
    """

    def __init__(self, batch: Mapping[str, Any], extractors: Mapping[str, Extractor]) -> None:
        super().__init__(batch)
        self.extractors = extractors

    def __missing__(self, key: str) -> list[Tensor]:
        name, _, source = key.partition(".")
        if name not in self.extractors:
            raise KeyError(f"a loss takes '{key}', but the batch holds only {', '.join(self)}")
        with torch.set_grad_enabled(source == "pred"):
            features = self[key] = self.extractors[name](self[source], self["image"])
        return features

    def set_prediction(self, pred: Tensor | dict[str, Tensor]) -> None:
        """Replace `pred`, or several outputs by name. If it has only the central slices, so do the targets."""
        if isinstance(pred, dict):
            self.update(pred)
            pred = pred["pred"]
        for key in [key for key in self if key.endswith(".pred")]:
            del self[key]
        for key in self.keys() & {"label", "lesions"}:
            if pred.ndim == self[key].ndim:
                self[key] = central_slices(self[key], pred.shape[2])
        self["pred"] = pred


def central_slices(volumes: Tensor, count: int) -> Tensor:
    """The middle `count` slices of a batch of volumes."""
    return volumes.narrow(2, (volumes.shape[2] - count) // 2, count)


class Term:
    """One loss of an objective.

    Args:
        loss: Takes the values named by `inputs`, in that order, and returns a scalar.
        inputs: Keys of `Values`.
        weight: Zero switches the term off.
        optional: Leave the term out when an input is absent, as `repeat` is from a scan that was made once.
    """

    def __init__(
        self,
        *,
        loss: Callable[..., Tensor],
        inputs: Sequence[str] = ("pred", "label"),
        weight: float = 1.0,
        optional: bool = False,
    ) -> None:
        self.loss, self.inputs, self.weight, self.optional = loss, tuple(inputs), float(weight), optional

    @property
    def extractors(self) -> set[str]:
        """The names of the extractors that it needs."""
        return {key.partition(".")[0] for key in self.inputs if "." in key}

    def __call__(self, values: Values) -> Tensor:
        further = values.keys() & {"repeated", *NOISY_TARGET} if isinstance(self.loss, UptakeLoss) else set()
        return self.weight * self.loss(*(values[key] for key in self.inputs), **{key: values[key] for key in further})


class Objective:
    """A weighted sum of terms."""

    def __init__(self, terms: Mapping[str, Term | None]) -> None:
        self.terms = {name: term for name, term in terms.items() if term is not None and term.weight}

    @property
    def is_default_kind(self) -> bool:
        """Whether it has the default model's loss, and nothing that noise in the target would mislead."""
        return any(isinstance(term.loss, UptakeLoss) for term in self.terms.values()) and not self.biased_by_noise()

    def biased_by_noise(self) -> list[str]:
        """The terms that noise in the target would mislead: any on it but a squared error, and any on features."""
        return [
            name
            for name, term in self.terms.items()
            if term.extractors or ("label" in term.inputs and not isinstance(term.loss, UptakeLoss | nn.MSELoss))
        ]

    def __call__(self, values: Values) -> dict[str, Tensor]:
        """The weighted value of each term whose extractors `values` has."""
        return {
            name: term(values)
            for name, term in self.terms.items()
            if term.extractors <= values.extractors.keys() and (not term.optional or set(term.inputs) <= values.keys())
        }
