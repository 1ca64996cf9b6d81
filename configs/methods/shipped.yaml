# The default model and the noise estimator: random objects, label maps and smoothed public scans in random scanners.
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
quiet_training:  # Without these, a nearly clean scan with fine structure is left as it is.
  _target_: petdenoise.SharpBrains
  count: $@simulated_count // 4
  twice: true
  seed: $@seed + 3
  heads: "@simulated_training#heads"
  objects: {pixel_mm: [1.2, 3.0], mottled: 0.85, mottle_strength: [0.05, 0.25], mottle_mm: [4, 14]}
  usual: 1
  usual_noise: [0.025, 0.2]
lesion_training:  # A reconstructed lesion has another shape, and other noise, than an inserted one.
  _target_: petdenoise.SimulatedScans
  count: $@simulated_count * 3 // 10
  twice: true
  seed: $@seed + 4
  organs: "@simulated_training#organs"
  objects: {brain_weight: 0, pixel_mm: [2.0, 4.8], source_pixel_mm: [2.0, 4.8]}
  scanner: {psf: 0.4, penalised: 0.25, tof: 0.4}
  lesions: [25, 60]
  lesion_mm: [6, 16]
  lesion_contrast: [2, 10]
  usual: 1
  usual_noise: [0.08, 0.45]
  voxel_counts: 0
training_scans:
  _target_: petdenoise.cached
  sources: ["@simulated_training", "@sharp_training", "@quiet_training", "@lesion_training"]
  cache_dir: "@cache_dir"
  workers: $os.cpu_count()
domain: {_target_: petdenoise.Domain, voxel_mm: [0.8, 7.0], noise: 0.8}  # As far as the safety battery goes.

augmentations:
  - {_target_: petdenoise.VaryNoise, factor: [0.7, 3], noisy_end: 0.3, end_slices: [1, 7]}  # Most keep the noise that they were made with.
  - _target_: petdenoise.InsertLesions
  - _target_: petdenoise.InsertTexture
  - _target_: petdenoise.InsertCrowd
  - {_target_: petdenoise.Reprocess, filtered: 0.06, doubled: 0.08}
  - {_target_: petdenoise.MaskPatch, padded: 0.45, masked: 0.22}
losses#noise:  # The estimator learns beside the denoiser.
  _target_: petdenoise.Term
  loss: {_target_: petdenoise.NoiseLoss}
  inputs: [noise, image, repeat, label, spacing]
  optional: true  # Validation has no maps.
losses#saturation#weight: 0  # It starts from trained weights.
patch_size: [32, 56, 56]
batch_size: 3
learning_rate: 0.0007
optimizer#momentum: 0.92
optimizer#weight_decay: 0.05
max_epochs: 32
val_interval: 100  # Only at the end.
steps_per_epoch: 500
held_out: {_target_: petdenoise.save_estimator, network: "@network", run_dir: "@run_dir"}  # There is no cohort to denoise.
export#coarse_pass: true
export#bfloat16: true  # A test holds its effect on each lesion's uptake.
train#handlers#1#_disabled_: true  # Keep the last epoch.
