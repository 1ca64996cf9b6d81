"""Each loss against its equation, worked out in NumPy."""

import numpy as np
import pytest
import torch

from petdenoise.losses.adversarial import (
    AdversarialLoss,
    CriticLoss,
    DiscriminatorLoss,
    FeatureMatchingLoss,
    WassersteinLoss,
)

RNG = np.random.default_rng(0)
SHAPES = [(4, 3, 8, 8), (4, 5, 4, 4), (4, 6, 3, 3), (4, 1, 2, 2)]
REAL, FAKE = ([RNG.normal(size=shape) for shape in SHAPES] for _ in range(2))


def tensors(arrays):
    return [torch.tensor(array) for array in arrays]


def probability(logits):
    return 1 / (1 + np.exp(-logits))


def test_discriminator_loss_is_equation_2_negated():
    value = np.log(probability(2 * REAL[0])).mean() + np.log(1 - probability(2 * FAKE[0])).mean()
    assert DiscriminatorLoss()(lambda x: 2 * x, *tensors([REAL[0], FAKE[0]])).item() == pytest.approx(-value)


def test_plain_adversarial_loss_takes_the_last_layer():
    assert AdversarialLoss()(tensors(FAKE)).item() == pytest.approx(-np.log(probability(FAKE[-1])).mean())


def test_feature_matching_is_equation_5():
    expected = 0
    for weight, real, fake in zip([1, 1, 1, 0.1], REAL, FAKE, strict=True):
        _, c, h, w = real.shape
        expected += weight * np.linalg.norm(sum(real) / 4 - sum(fake) / 4) ** 2 / (h * w * c)
    assert FeatureMatchingLoss()(tensors(FAKE), tensors(REAL)).item() == pytest.approx(expected)


def test_paired_feature_matching_is_half_the_mean_squared_error():
    errors = [((real - fake) ** 2).sum() / (2 * real.size) for real, fake in zip(REAL, FAKE, strict=True)]
    expected = np.dot([1, 1, 1, 0.1], errors)
    assert FeatureMatchingLoss(paired=True)(tensors(FAKE), tensors(REAL)).item() == pytest.approx(expected)


def test_only_the_paired_form_notices_swapped_patients():
    swapped = [layer.flip(0) for layer in tensors(REAL)]
    assert FeatureMatchingLoss()(swapped, tensors(REAL)).item() == pytest.approx(0, abs=1e-12)
    assert FeatureMatchingLoss(paired=True)(swapped, tensors(REAL)).item() > 1


def test_critic_loss_and_its_gradient_for_a_linear_critic():
    real, fake, w = (RNG.normal(size=shape).astype("f") for shape in [(5, 1, 3, 4, 4)] * 2 + [(48,)])
    weights = torch.tensor(w, requires_grad=True)
    loss = CriticLoss()(lambda x: x.flatten(1) @ weights, *tensors([real, fake]))
    loss.backward()
    gap, norm = (fake - real).reshape(5, -1).mean(axis=0), np.linalg.norm(w)
    assert loss.item() == pytest.approx(gap @ w + 10 * (norm - 1) ** 2, rel=1e-5)
    np.testing.assert_allclose(weights.grad, gap + 20 * (norm - 1) * w / norm, rtol=1e-4)


def test_the_penalty_is_taken_uniformly_between_real_and_fake():
    torch.manual_seed(0)
    real, fake = torch.full((20000, 1), 2.0), torch.zeros(20000, 1)
    # The slope of x²/2 is x, uniform on [0, 2], so E[(x − 1)²] = 1/3.
    assert CriticLoss()(lambda x: x**2 / 2, real, fake).item() == pytest.approx(-2 + 10 / 3, abs=0.07)


def test_wasserstein_loss_is_minus_the_mean_score():
    assert WassersteinLoss()([torch.zeros(2, 3), torch.tensor([[1.0], [4.0]])]).item() == -2.5
