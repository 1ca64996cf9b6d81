# The default model's second stage: more kinds of data, larger patches, and more weight on fainter lesions.
sharp_training:
  _target_: petdenoise.training.synthetic.SharpBrains
  count: 260
  seed: $@seed + 2
  heads: "@simulated_training#heads"
real_training#noise: [0.3, 0.9]
quiet_training:
  _target_: petdenoise.training.synthetic.NoisierScans
  count: 150
  seed: $@seed + 3
  scans: "@real_training#scans"
  noise: [0.02, 0.14]
  quieten: true
training_scans#sources: ["@simulated_training", "@sharp_training", "@real_training", "@quiet_training"]
augmentations:
  - _target_: petdenoise.training.augment.VaryNoise
  - {_target_: petdenoise.training.augment.InsertLesions, snr: [3.5, 14.0]}
  - {_target_: petdenoise.training.augment.KeepGrain, grain: 0.016}
losses#error#loss#lesion_weight: 32

patch_size: [40, 56, 56]
batch_size: 5
learning_rate: 0.001
max_epochs: 14
