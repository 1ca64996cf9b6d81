"""The typical value inside the patient. Trained models and their data depend on this rule."""

import numpy as np

from petdenoise.scans.scan import Volume


def tissue_level(values: Volume) -> float:
    """The typical value inside the patient, whatever the share of air and however hot the hottest organ."""
    positive = values[values > 0]
    if not positive.size:
        return 0.0
    capped = np.minimum(positive, np.quantile(positive, 0.97))
    return float(np.median(capped[capped >= min(capped.mean(), capped.max())]))
