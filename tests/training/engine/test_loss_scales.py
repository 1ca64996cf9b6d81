import torch

from petdenoise.training.engine.loss_scales import LossScales
from petdenoise.training.updater import Updater
from training.toys import small, train


def test_pt_wgan_skips_no_step_in_float16(toy_cohort, tmp_path, monkeypatch):
    moved, update = [], Updater.update

    def watched(self, loss, scaler):
        before = next(self.network.parameters()).clone()
        update(self, loss, scaler)
        moved.append(not torch.equal(before, next(self.network.parameters())))

    monkeypatch.setattr(Updater, "update", watched)
    train(tmp_path, toy_cohort, ["pt_wgan"], **small("pt_wgan"), precision="float16", export=None, held_out=None)
    assert moved == [True] * 20
    scales = torch.load(tmp_path / "checkpoint.pt")["scaler"]["networks"]
    assert scales["discriminator"]["scale"] >= 64 * scales["generator"]["scale"]


def test_a_scale_suits_its_loss_and_is_kept_by_a_checkpoint():
    layer, cpu = torch.nn.Linear(1, 1, bias=False), torch.device("cpu")

    def scale_for(scales, weight):
        with torch.autocast("cpu", torch.float16):
            return scales.scaler(str(weight), weight * layer(torch.ones(1)).float().sum(), layer).get_scale()

    scales, resumed = LossScales(cpu, torch.float16), LossScales(cpu, torch.float16)
    for weight in (1, 1e3, 1e6, 1e9):  # The gradient is the weight.
        assert 65504 / 256 <= weight * scale_for(scales, weight) <= 65504 / 16
    resumed.load_state_dict(scales.state_dict())
    assert resumed.state_dict() == scales.state_dict()

    earlier = LossScales(cpu, torch.float16)
    earlier.load_state_dict(torch.amp.GradScaler("cpu").state_dict())
    assert scale_for(earlier, 1e6) == scale_for(scales, 1e6)
    assert scale_for(LossScales(cpu, torch.bfloat16), 1e6) == 1
