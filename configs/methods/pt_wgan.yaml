# The parameter-transferred Wasserstein GAN of Loft et al. 2023: pretraining, transfer, then the critic.
# docs/loft.md maps the paper to these names.
name: pt_wgan
phantoms: {anatomy: body, count: 38, dose: 0.25, spacing: [2.0, 2.04, 2.04]}
realisations: 5
folds: 5
validation_share: 0.1

patch_size: [9, 64, 64]
patch#flips: []
patch#thresholds: {image: 10, ct: -200}
augmentations: []
batch_size: 64
# A batch of its own for each critic step, and one for the generator.
train#dataloader#batch_size: $@batch_size * (1 + @critic_steps * @adversarial)

adversarial: true
critic_steps: 4
pretrain_epochs: 20
max_epochs: 120
steps_per_epoch: 1000
learning_rate: 0.00001
pretrain_learning_rate: 0.0001
optimizer: {_target_: torch.optim.Adam, params: $@network.to(@device).parameters(), lr: "@learning_rate", fused: true}
schedule:
  _target_: petdenoise.EpochDecay
  steps_per_epoch: "@steps_per_epoch"
  power: 0.5
  start_epoch: $@pretrain_epochs if @adversarial else @max_epochs
  before: $@pretrain_learning_rate / @learning_rate
generator#max_gradient_norm: null
# The paper's network as it is, without grain. Held-out scans are denoised without the guard too.
export#grain: 0

network_def:
  _target_: petdenoise.HybridGenerator
  channels: $len(@channels)
critic:
  _target_: petdenoise.Critic
  size: "@patch_size"
adversary:
  _target_: petdenoise.Adversary
  _disabled_: $not @adversarial
  loss: {_target_: petdenoise.CriticLoss, penalty: 10}
  own_batches: true
  start_epoch: "@pretrain_epochs"
  updater:
    _target_: petdenoise.Updater
    network: "@critic"
    steps: "@critic_steps"
    optimizer: {_target_: torch.optim.Adam, params: $@critic.to(@device).parameters(), lr: 0.0001, fused: true}
    schedule:
      _target_: petdenoise.EpochDecay
      steps_per_epoch: "@steps_per_epoch"
      power: 1
      start_epoch: "@pretrain_epochs"

losses:
  mse:
    _target_: petdenoise.Term
    loss: {_target_: torch.nn.MSELoss}
    # 1e7 is for Bq/mL divided by 32767. Here 1 is the scan's mean, about 2500 Bq/mL in Loft's patients.
    weight: $1e7 * 2500 / 32767
  wasserstein:
    _target_: petdenoise.Term
    loss: {_target_: petdenoise.WassersteinLoss}
    inputs: [discriminator.pred]
    weight: "@adversarial"
