# The default model's second run. It goes on top of shipped.yaml, and starts from the first run's weights.
quiet_training:  # Without these, a nearly clean scan with fine structure is left as it is.
  _target_: petdenoise.SharpBrains
  count: $@simulated_count // 4
  twice: true
  seed: $@seed + 3
  heads: "@simulated_training#heads"
  objects: {pixel_mm: [1.2, 3.0], mottled: 0.85, mottle_strength: [0.05, 0.25], mottle_mm: [4, 14]}
  usual: 1
  usual_noise: [0.025, 0.2]
training_scans#sources: ["@simulated_training", "@sharp_training", "@quiet_training"]
losses#error#loss: {_target_: petdenoise.UptakeLoss, lesion_weight: 95, overshoot_weight: 35, repeat_weight: 20, repeat_voxel_weight: 2}
augmentations#1#snr: [4, 18]
learning_rate: 0.0007
max_epochs: 10
export#grain: 0.18
