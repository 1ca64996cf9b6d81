# The classifier that `evaluate --amyloid` runs. It goes on top of classifier.yaml.
public_data: ../shared/data
phantoms: null
simulated_count: 600
simulated_training:
  _target_: petdenoise.AmyloidSlices
  count: "@simulated_count"
  seed: $2 * @seed
  heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in range(1, 13)]
simulated_validation:
  _target_: petdenoise.AmyloidSlices
  count: $@simulated_count // 20
  seed: $2 * @seed + 1
  heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in (13, 14)]
simulated_scans:
  _target_: petdenoise.cached
  _disabled_: $bool(@cases)
  sources: ["@simulated_training"]
  cache_dir: "@cache_dir"
training_scans: $@simulated_scans or @cohort.scans('training')

network_def#widths: [12, 24, 40, 64]
matrix: 96
patch#flips: [2]
patch#margin: 0
batch_size: 32
max_epochs: 14
steps_per_epoch: 400
learning_rate: 0.002
patience: null
train#handlers#1#_disabled_: true  # Keep the last epoch.
