"""What the bundle answers under MONAI Label."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform

from petdenoise.scans import Mark
from petdenoise.workflows.tensors import as_image
from petdenoise.workflows.transforms import Item, Origin

FOCUS_LABEL = 1
"""As `configs/metadata.json` names it. All verdicts share it, as a plug-in may name segments by their order."""


class AnswerLabeld(MapTransform):
    """Adds the measurements, the listed foci and the marks to MONAI Label's answer. Any other item stays as it is.

    The viewers' plug-ins ask for integers, which would ruin PET. They get a label map of the listed foci instead.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> Item:
        item = dict(data)
        wanted = item.pop("result_dtype", None)
        for key in self.key_iterator(item):
            origin = Origin.of(item[key], item.get("image"))
            if "image_path" not in item or not (origin and origin.denoised):
                continue
            from petdenoise.evidence.findings import find_evidence
            from petdenoise.evidence.wording import changes, statements

            findings, reasons = find_evidence(origin.source, origin.denoised.scan), origin.denoised.out_of_range
            said = (*statements(findings), *changes(findings, findings.measurements))
            item["result"] = {
                "out_of_range": reasons,
                "warning": f"{Mark.OUT_OF_RANGE}: {'; '.join(reasons)}" if reasons else "",
                "measurements": findings.rows(),
                "findings": [f"{each.claim} {each.detail}" for each in said],
                "foci": [finding.row for finding in findings.foci],
            }
            if wanted and np.dtype(wanted).kind in "iub":
                labels = findings.painted([FOCUS_LABEL] * len(findings.foci), np.float32)
                item[key] = MetaTensor(as_image(labels[np.newaxis])).copy_meta_from(item[key])
                item["result_dtype"] = wanted
        return item
