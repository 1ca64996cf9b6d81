# The shipped amyloid model: the default network and weights, trained on brains from 0.1% to full dose with Ouyang's
# whole objective. It goes on top of ouyang.yaml. docs/ouyang.md has the command.
name: amyloid
public_data: ../shared/data
phantoms: null
simulated_count: 400
simulated_training:  # Parts of brains, on fine grids.
  _target_: petdenoise.SharpBrains
  count: "@simulated_count"
  seed: $2 * @seed
  heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in range(1, 13)]
  objects: {pixel_mm: [1.0, 2.7], fdg: 0.05, mottled: 0.3, mottle_strength: [0.03, 0.15]}
  scanner: {resolution_mm: [3, 6], filter_mm: [0, 6], tof: 0.6, back_projection: 0.02}
  lesions: [0, 1]
  voxel_counts: 0.08
  depth_mm: [130, 200]
  usual: 0.85
  usual_noise: [0.025, 0.45]
  other_noise: [0.4, 1.5]
whole_training:  # Whole heads in any scanner, and some other objects, so that the model stays safe beyond brains.
  _target_: petdenoise.SimulatedScans
  count: $@simulated_count // 2
  seed: $2 * @seed + 2
  heads: "@simulated_training#heads"
  objects: {shape_weight: 1, brain_weight: 3, fdg: 0.05, mottled: 0.3, mottle_strength: [0.03, 0.15]}
  lesions: [0, 3]
  usual: 0.85
  usual_noise: [0.04, 0.5]
simulated_validation:
  _target_: petdenoise.SharpBrains
  count: $max(@simulated_count // 50, 1)
  seed: $2 * @seed + 1
  heads: $[@public_data + f'/head_labels/training_seg_{n:02d}.nii.gz' for n in (13, 14)]
  objects: "@simulated_training#objects"
  scanner: "@simulated_training#scanner"
simulated_scans:
  _target_: petdenoise.cached
  _disabled_: $bool(@cases)
  sources: ["@simulated_training", "@whole_training"]
  cache_dir: "@cache_dir"
training_scans: $@simulated_scans or @cohort.scans('training')

network_def: {_target_: petdenoise.NoiseAwareUNet}
finetune: true
slices: 3
adversarial: paired
discriminator#widths: [8, 16, 32, 64]
needs_status: false
classifier: {_target_: petdenoise.load_classifier}
# The perceptual terms grow as the classifier and the patch shrink. These pull about as the paper's do at full size.
losses#content#weight: 3
losses#style#weight: 4
# The default model's term keeps a lesion's uptake, and makes a decibel count at every dose.
losses#uptake:
  _target_: petdenoise.Term
  loss: {_target_: petdenoise.UptakeLoss, lesion_weight: 4, overshoot_weight: 0.5}
  inputs: [pred, label, lesions]
  weight: 4

patch_size: [32, 48, 48]
patch#flips: [2]
patch#margin: 0
augmentations:
  - {_target_: petdenoise.VaryNoise, factor: [0.35, 1.6], swap: 0}
  - {_target_: petdenoise.InsertLesions, per_litre: 1.5, intense: 0.01, with_strands: 0.2}
  - {_target_: petdenoise.InsertTexture, chance: 0.25}
  - {_target_: petdenoise.MaskPatch}
batch_size: 4
generator#steps: 1
max_epochs: 10
val_interval: 5
steps_per_epoch: 500
learning_rate: 0.001
schedule: {_target_: petdenoise.Cosine, steps: $@max_epochs * @steps_per_epoch}
optimizer:
  _target_: petdenoise.KernelMuon
  params: $@network.to(@device).parameters()
  lr: "@learning_rate"
  momentum: 0.9
  weight_decay: 0.1
generator#max_gradient_norm: 8.0
adversary#updater#optimizer#lr: 0.0005
train#handlers#1#_disabled_: true  # Keep the last epoch.
export#grain: 0.1
