import shutil

import pytest

from petdenoise.denoising.model import FILES, load_model
from petdenoise.evaluation.safety import card
from petdenoise.evaluation.safety.criteria import Row
from petdenoise.resources import MODELS


def out_of_memory(model):
    raise MemoryError("too large")


@pytest.mark.parametrize(
    ("battery", "expected"),
    [
        (lambda model: [Row("Foci", 2, most=1), Row("Kept", 99, least=97), Row("Other", 1)], "1 of 2 targets missed"),
        (out_of_memory, "could not run** (too large)"),
    ],
)
def test_a_failed_battery_is_in_the_card_and_the_model_stays(battery, expected, tmp_path, monkeypatch, caplog):
    (tmp_path / "models").mkdir()
    for name in FILES:
        shutil.copy(MODELS / name, tmp_path / "models")
    monkeypatch.setattr(card, "quick_battery", battery)
    card.write_card(run_dir=tmp_path)
    assert expected in card.battery_section((tmp_path / "models" / card.CARD).read_text(encoding="utf-8"))
    assert caplog.records[-1].levelname == "WARNING"
    assert load_model(tmp_path).sha256 == load_model().sha256
