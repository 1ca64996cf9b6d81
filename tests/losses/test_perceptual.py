"""Each loss against its equation, worked out with loops."""

import itertools

import numpy as np
import pytest
import torch

from petdenoise.errors import InputError
from petdenoise.losses.perceptual import ContentLoss, StatusLoss, StyleLoss

RNG = np.random.default_rng(1)
BATCH = 3
REAL, FAKE = ([RNG.random((BATCH, 4, 6, 5)), RNG.random((BATCH, 7, 3, 2))] for _ in range(2))
IMAGES = [(real[n], fake[n]) for real, fake in zip(REAL, FAKE, strict=True) for n in range(BATCH)]


def value(loss):
    return loss([torch.tensor(layer) for layer in FAKE], [torch.tensor(layer) for layer in REAL]).item()


def equation_7(layer):
    c, h, w = layer.shape
    gram = np.zeros((c, c))
    for m, n, y, x in itertools.product(range(c), range(c), range(h), range(w)):
        gram[m, n] += layer[m, y, x] * layer[n, y, x] / (h * w * c)
    return gram


def test_content_loss_is_equation_6():
    assert value(ContentLoss()) == pytest.approx(sum(((a - b) ** 2).sum() / a.size for a, b in IMAGES) / BATCH)


def test_style_loss_is_equation_9():
    expected = sum(((equation_7(a) - equation_7(b)) ** 2).sum() for a, b in IMAGES) / BATCH
    assert value(StyleLoss()) == pytest.approx(expected)


def test_the_authors_scale():
    content = sum(((a - b) ** 2).sum() / 2 / a.size**2 for a, b in IMAGES)
    style = sum(((equation_7(a) - equation_7(b)) ** 2).sum() / 2 / (4 * len(a) ** 2) for a, b in IMAGES)
    assert value(ContentLoss(scale="authors")) == pytest.approx(content)
    assert value(StyleLoss(scale="authors")) == pytest.approx(style)


def test_an_unknown_scale_is_refused():
    with pytest.raises(InputError, match="paper or authors"):
        StyleLoss(scale="repo")


def test_status_loss_gives_every_slice_its_scans_label():
    scores, status = torch.tensor([[0.1, 0.3], [0.5, 0.9]]), torch.tensor([0.0, 0.5])
    assert StatusLoss()(scores, status).item() == pytest.approx((0.01 + 0.09 + 0 + 0.16) / 4)
