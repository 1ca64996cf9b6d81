"""Whether `evaluate` ranks methods as the noise-free image does, on simulated scans whose dose is not stated.

python scripts/check_ranking.py
"""

from itertools import combinations

import numpy as np

from petdenoise import Scan, load_model
from petdenoise.denoising.runner import Runner
from petdenoise.evaluation.metrics.fidelity import best_gaussian, mse
from petdenoise.measures.pairs import NoisyPair
from petdenoise.measures.roi import body_mask
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import body_phantom, brain_phantom
from petdenoise.simulation.cohort import SCANNERS
from petdenoise.training.data.independent import other_events

DOSES = (0.5, 0.25, 0.05)
SUBJECTS = [*[("body", (3.0, 4.0, 4.0))] * 2, ("body", (3.0,) * 3), ("body", (5.0,) * 3), ("brain", (3.0,) * 3)]


def main() -> None:
    models = [Runner(load_model("default", bare=bare)) for bare in (False, True)]
    # For each pair of methods, the difference in dB against the truth, the reference and the other events.
    gaps = []
    for seed, (anatomy, spacing) in enumerate(SUBJECTS, start=101):
        rng, shape = np.random.default_rng(seed), (32, int(304 / spacing[1]), int(400 / spacing[2]))
        if anatomy == "body":
            phantom = body_phantom(rng, shape=shape, spacing=spacing, lesions=3)
        else:
            phantom = brain_phantom(rng, spacing=spacing)
        scan = SCANNERS[anatomy].acquire(phantom, rng)
        full, truth = scan.reconstruct(), scan.noise_free()
        body = body_mask(full, spacing)
        for low in map(scan.reconstruct, DOSES):
            whole, bare = (model(Scan(low, axial_affine(spacing)), {})[0] for model in models)
            best_mm = best_gaussian(low, truth, spacing, body)[1]
            methods = [whole, *(bare + grain * (low - bare) for grain in (0, 0.25, 0.5, 1))]
            methods += [blur(low, spacing, share * best_mm) for share in (0.5, 1, 2)]
            targets = truth, full, other_events(low, full, NoisyPair(low, full, spacing, body, 1.0).shared_noise)
            scores = 10 * np.log10([[mse(target[body], each[body]) for target in targets] for each in methods])
            gaps += [one - other for one, other in combinations(scores, 2)]
    true, *others = np.transpose(gaps)
    for name, found in zip(("PSNR against the reference", "Independent PSNR"), others, strict=True):
        wrong = np.abs(true[true * found < 0])
        print(f"{name}: {len(wrong)} of {len(true)} pairs ranked otherwise, up to {wrong.max(initial=0):.2f} dB apart")


if __name__ == "__main__":
    main()
