# The default model's first stage: simulated scans, and public ones with noise added. `make model` runs both stages.
name: default
public_data: ../shared/data
whole_body: $@public_data + '/whole_body_fdg'
simulated_count: 1200
simulated_training#heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in range(1, 15)]
simulated_training#organs: $[@public_data + '/abdomen_labels/example_seg.nii.gz']
simulated_training#images: $[@whole_body] * 4 + [@public_data + '/brain_fdg_mean/CN_PET_TEMPLATE.nii.gz']
simulated_validation#count: 8
sharp_training:
  _target_: petdenoise.training.synthetic.SharpBrains
  count: 280
  seed: $@seed + 2
  heads: "@simulated_training#heads"
real_training:
  _target_: petdenoise.training.synthetic.NoisierScans
  count: 300
  seed: "@seed"
  scans: $[@whole_body] * 8 + [@public_data + f'/sarcoma/STS_{n:03d}/PET_image.nii.gz' for n in range(2, 21)]
  noise: [0.25, 0.9]
quiet_training:
  _target_: petdenoise.training.synthetic.NoisierScans
  count: 160
  seed: $@seed + 3
  scans: "@real_training#scans"
  noise: [0.02, 0.14]
  quieten: true
training_scans:
  _target_: petdenoise.training.synthetic.cached
  sources: ["@simulated_training", "@sharp_training", "@real_training", "@quiet_training"]
  cache_dir: "@cache_dir"
domain: {_target_: petdenoise.denoising.description.Domain, voxel_mm: [0.8, 7.0], noise: 2.0}

patch_size: [40, 48, 48]
batch_size: 5
learning_rate: 0.0022
optimizer#momentum: 0.9
optimizer#weight_decay: 0.15
max_epochs: 84
steps_per_epoch: 500
export#coarse_pass: true
export#bfloat16: true  # A test holds its effect on each lesion's uptake.
train#handlers#1#_disabled_: true  # Keep the last epoch.
