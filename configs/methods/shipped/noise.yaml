# The noise estimator, on the default model's data. It goes on top of shipped.yaml.
# The estimator is part of a generator, so the smallest one carries it.
name: noise
network_def: {_target_: petdenoise.NoiseAwareUNet, widths: [1, 1, 1], blocks: [[0, 0], [0, 0], [0, 0]]}
network#shipped_estimator: false
losses#noise:
  _target_: petdenoise.Term
  loss: {_target_: petdenoise.NoiseLoss}
  inputs: [noise, image, repeat, label, spacing]
  optional: true  # Validation has no maps.
augmentations:
  - {_target_: petdenoise.VaryNoise, factor: [0.7, 3], noisy_end: 0.25}
  - _target_: petdenoise.InsertLesions
  - _target_: petdenoise.InsertTexture
  - _target_: petdenoise.InsertCrowd
  - _target_: petdenoise.Reprocess
  - _target_: petdenoise.MaskPatch
learning_rate: 0.002
optimizer#weight_decay: 0.08
max_epochs: 34
battery: false
held_out: {_target_: petdenoise.save_estimator, network: "@network", run_dir: "@run_dir"}  # There is no cohort to denoise.
