# The default model's second stage: larger patches, more real anatomy, and more weight on fainter lesions.
more_real_training:
  _target_: petdenoise.training.synthetic.NoisierScans
  count: 200
  seed: $@seed + 1
  scans: "@real_training#scans"
training_scans#sources: ["@simulated_training", "@real_training", "@more_real_training"]
augmentations:
  - _target_: petdenoise.training.augment.VaryNoise
  - {_target_: petdenoise.training.augment.InsertLesions, snr: [3.5, 14.0]}
  - {_target_: petdenoise.training.augment.KeepGrain, grain: 0.016}
losses#error#loss#lesion_weight: 32

patch_size: [40, 56, 56]
batch_size: 5
learning_rate: 0.001
max_epochs: 10
