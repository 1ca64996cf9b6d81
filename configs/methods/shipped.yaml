# The default model's first stage: simulated scans, and public ones with noise added. docs/model.md has the command.
name: default
public_data: ../shared/data
whole_body: $@public_data + '/whole_body_fdg'
simulated_count: 1100
simulated_training#heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in range(1, 15)]
simulated_training#organs: $[@public_data + '/abdomen_labels/example_seg.nii.gz']
simulated_training#images: $[@whole_body] * 4 + [@public_data + '/brain_fdg_mean/CN_PET_TEMPLATE.nii.gz']
simulated_validation#count: 8
real_training:
  _target_: petdenoise.training.synthetic.NoisierScans
  count: 200
  seed: "@seed"
  scans: $[@whole_body] * 8 + [@public_data + f'/sarcoma/STS_{n:03d}/PET_image.nii.gz' for n in range(2, 21)]
training_scans:
  _target_: petdenoise.training.synthetic.cached
  sources: ["@simulated_training", "@real_training"]
  cache_dir: "@cache_dir"
domain: {_target_: petdenoise.denoising.description.Domain, voxel_mm: [0.8, 7.0], noise: 2.0}

batch_size: 6
max_epochs: 30
steps_per_epoch: 500
train#handlers#1#_disabled_: true  # Keep the last epoch.
