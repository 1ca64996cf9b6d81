# The default model's first run in `make model`: random objects, label maps and smoothed public scans in random scanners.
name: default
public_data: ../shared/data
simulated_count: 1000
simulated_training#twice: true
simulated_training#heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in range(1, 15)]
simulated_training#organs: $[@public_data + '/abdomen_labels/example_seg.nii.gz']
simulated_training#images: $@sarcomas + 4 * [@public_data + '/brain_fdg_mean/CN_PET_TEMPLATE.nii.gz']
sarcomas: $[@public_data + f'/sarcoma/STS_{n:03d}/PET_image.nii.gz' for n in range(2, 21)]
simulated_validation#count: 8
sharp_training:
  _target_: petdenoise.SharpBrains
  count: $@simulated_count // 5
  twice: true
  seed: $@seed + 2
  heads: "@simulated_training#heads"
training_scans:
  _target_: petdenoise.cached
  sources: ["@simulated_training", "@sharp_training"]
  cache_dir: "@cache_dir"
  workers: $os.cpu_count()
domain: {_target_: petdenoise.Domain, voxel_mm: [0.8, 7.0], noise: 0.8}  # As far as the safety battery goes.

augmentations#0#factor: [0.7, 3]  # There are scans enough, so most keep the noise that they were made with.
patch_size: [32, 56, 56]
batch_size: 3
learning_rate: 0.001
optimizer#momentum: 0.92
optimizer#weight_decay: 0.05
max_epochs: 12
val_interval: 100  # Only at the end.
steps_per_epoch: 500
losses#error#loss: {_target_: petdenoise.UptakeLoss, lesion_weight: 45, overshoot_weight: 10, repeat_weight: 6, repeat_voxel_weight: 2}
export#coarse_pass: true
export#bfloat16: true  # A test holds its effect on each lesion's uptake.
train#handlers#1#_disabled_: true  # Keep the last epoch.
