# Trains a denoiser. Any name below can be overridden, as in `--max_epochs 40 --losses#error#weight 2`, or by
# an overlay from configs/methods. docs/training.md is the manual.
imports:
  - $import os
  - $from petdenoise import declaration
  - $from petdenoise import one_of

bundle_root: .
name: compact
output_dir: $@bundle_root + '/runs/' + @name
device: $'cuda' if torch.cuda.is_available() else 'cpu'
precision: auto
seed: 0

# Data: a site's scans if dataset_dir is given, else a cohort of phantoms, else random simulated scans.
dataset_dir: null  # A folder, a CSV table or a Decathlon JSON list.
dose: null  # Makes a missing low-dose scan by noise insertion, at this fraction.
realisations: 1
frames: [-2, -1]  # Those of a dynamic or gated scan that are each other's targets: from 1, or from -1 at the end.
channels: [pet]
anatomy: any
needs_status: false
phantoms: null  # Such as {anatomy: body, count: 20, dose: 0.25}.
folds: 5
fold: null  # The one to hold out, from 0.
validation_share: 0.1
split_seed: 0  # Divides the patients, where the data fix no split. `seed` does not change the split.
cache_dir: $@run_dir / 'cache'
num_workers: $0 if @device == 'cpu' else 4

site_cases:
  _target_: petdenoise.checked_cases
  _disabled_: $@dataset_dir is None
  source: "@dataset_dir"
  channels: "@channels"
  dose: "@dose"
  needs_status: "@needs_status"
  frames: "@frames"
phantom_cases:
  _target_: petdenoise.phantom_cases
  _disabled_: $@dataset_dir is not None or not @phantoms
  settings: "@phantoms"
  realisations: "@realisations"
  run_dir: "@run_dir"
cases: $@site_cases or @phantom_cases
cohort:
  _target_: petdenoise.Cohort
  _disabled_: $not @cases
  cases: "@cases"
  cache_dir: "@cache_dir"
  channels: "@channels"
  dose: "@dose"
  realisations: "@realisations"
  folds: "@folds"
  fold: "@fold"
  validation_share: "@validation_share"
  seed: "@split_seed"
  objective: "@objective"

simulated_count: 96
simulated_training:
  _target_: petdenoise.SimulatedScans
  count: "@simulated_count"
  seed: $2 * @seed
simulated_validation:
  _target_: petdenoise.SimulatedScans
  count: $max(@simulated_count // 24, 1)
  seed: $2 * @seed + 1
training_scans: $@cohort.scans('training') if @cohort else list(@simulated_training)
validation_scans: $@cohort.scans('validation') if @cohort else list(@simulated_validation)

# While the default recipe fine-tunes on a cohort, this share of the patches comes from random simulated scans.
rehearsal_share: 0.5
no_rehearsal: $not (@finetune and @cohort and @rehearsal_share and @objective.is_default_kind)
rehearsal:
  _target_: petdenoise.Rehearsed
  _disabled_: "@no_rehearsal"
  scans: "@training_scans"
  simulated:
    _target_: petdenoise.cached
    _disabled_: "@no_rehearsal"
    sources:
      - "@simulated_training"
      - {_target_: petdenoise.SharpBrains, count: "$max(@simulated_count // 6, 1)", seed: $@seed + 2}
      - _target_: petdenoise.SharpBrains  # Quiet and mottled. A noisy target teaches that faint texture is noise.
        count: $max(@simulated_count // 2, 1)
        seed: $@seed + 3
        objects: {pixel_mm: [1.2, 3.0], mottled: 1, mottle_strength: [0.08, 0.25]}
        usual: 1
        usual_noise: [0.02, 0.15]
    cache_dir: "@cache_dir"
  share: "@rehearsal_share"
  channels: $len(@channels)

patch_size: [32, 48, 48]
batch_size: 4
patch:
  _target_: petdenoise.RandomPatch
  size: "@patch_size"
  flips: [0, 1, 2]
  keys: [image, repeat, label, lesions, spacing, resolution, noise_free]
augmentations:
  - _target_: petdenoise.VaryNoise
  - _target_: petdenoise.InsertLesions
  - _target_: petdenoise.InsertTexture
  - _target_: petdenoise.InsertCrowd
  - _target_: petdenoise.MaskPatch

# The generator: one of petdenoise's, any image-to-image network of MONAI, or a module of your own.
network_def:
  _target_: petdenoise.NoiseAwareUNet
  in_channels: $len(@channels)
tiling: {}  # Any of multiple, least, halo, window and voxels, in place of what probing finds.
residual: null  # Whether its output is added to the PET. By default, only for MONAI's networks.
finetune: false
network:
  _target_: petdenoise.start_from
  network:
    _target_: petdenoise.as_generator
    network: "@network_def"
    channels: "@channels"
    patch_size: "@patch_size"
    tiling: "@tiling"
    residual: "@residual"
  model: "@finetune"
  channels: "@channels"
  shipped_estimator: true

# The objective. A term's inputs are keys of the batch, `pred`, or the features of either, such as
# `discriminator.pred` and `perception.label`.
losses:
  error:
    _target_: petdenoise.Term
    loss:
      _target_: petdenoise.UptakeLoss
      lesion_weight: 75
      overshoot_weight: 45
      repeat_weight: 30  # These two act only on patches that were scanned twice.
      repeat_voxel_weight: 3
    inputs: [pred, label, lesions]
  saturation:
    _target_: petdenoise.Term
    loss: {_target_: petdenoise.SaturationLoss}
    inputs: [logits]
    weight: 0.01
    optional: true  # Only the default network has them.
objective:
  _target_: petdenoise.Objective
  terms: "@losses"
adversary: null
perception: null

# Optimisation.
max_epochs: 10
steps_per_epoch: 200
val_interval: 1
patience: null
learning_rate: $5e-4 if @finetune else 2.5e-3
optimizer:
  _target_: petdenoise.KernelMuon
  params: $@network.to(@device).parameters()
  lr: "@learning_rate"
  weight_decay: 0.25
schedule:
  _target_: petdenoise.Cosine
  steps: $@max_epochs * @steps_per_epoch
generator:
  _target_: petdenoise.Updater
  network: "@network"
  optimizer: "@optimizer"
  schedule: "@schedule"
  steps: 1
  max_gradient_norm: 1.0

# What a run writes.
run_dir:
  _target_: petdenoise.open_run
  _requires_: "@site_cases"  # Nothing is written for scans that fail the check.
  output_dir: "@output_dir"
silent: $int(os.environ.get('RANK', 0)) > 0  # Of several processes, only the first writes.
summary_writer:
  _target_: torch.utils.tensorboard.SummaryWriter
  _disabled_: "@silent"
  log_dir: $@run_dir / 'tensorboard'
domain:
  _target_: petdenoise.measure_domain
  scans: "@training_scans"
  anatomy: "@anatomy"
  cases: "@site_cases"
origin:
  _target_: petdenoise.record_origin
  cohort: "@cohort"
  scans: "@training_scans"
  simulated: $@dataset_dir is None
  run_dir: "@run_dir"
  started_from: "@finetune"
export:
  _target_: petdenoise.replace_model
  run_dir: "@run_dir"
  started_from: "@finetune"
  name: "@name"
  network: "@network"
  declaration: $declaration('network_def')
  channels: "@channels"
  domain: "@domain"
  origin: "@origin"
  grain: 0.18
held_out_dir: $@run_dir / 'held_out'
held_out:
  _target_: petdenoise.denoise_held_out
  cohort: "@cohort"
  run_dir: "@run_dir"
  folder: "@held_out_dir"
  bare: true  # Without the guard and the grain, so that networks are compared alike.
clean_up:
  _target_: petdenoise.close_run
  run_dir: "@run_dir"
battery: true  # End with the quick safety battery, whose result goes into models/card.md.
card:
  _target_: petdenoise.write_card
  _disabled_: "@silent"
  run_dir: "@run_dir"
  battery: "@battery"
  device: "@device"

train:
  preprocessing:
    _target_: Compose
    transforms: $[@patch, *@augmentations]
  dataset:
    _target_: Dataset
    data: $@rehearsal or @training_scans
    transform: "@train#preprocessing"
  dataloader:
    _target_: DataLoader
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    sampler:
      _target_: torch.utils.data.RandomSampler
      data_source: "@train#dataset"
      num_samples: $@steps_per_epoch * @train#dataloader#batch_size
    collate_fn: {_target_: petdenoise.collate_patches, _mode_: callable}
    num_workers: "@num_workers"
    pin_memory: $@device != 'cpu'
  inferer:
    _target_: petdenoise.Forward
    keys: [image, spacing]
  handlers:
    - _target_: ValidationHandler
      validator: "@validate#evaluator"
      interval: "@val_interval"
    - _target_: petdenoise.BestModel
      validator: "@validate#evaluator"
      patience: "@patience"
    - _target_: petdenoise.Progress
      validator: "@validate#evaluator"
    - _target_: TensorBoardStatsHandler
      _disabled_: "@silent"
      summary_writer: "@summary_writer"
      iteration_log: false
    - _target_: petdenoise.Checkpoints
      folder: "@run_dir"
  trainer:
    _target_: petdenoise.Trainer
    device: "@device"
    precision: "@precision"
    seed: "@seed"
    max_epochs: "@max_epochs"
    train_data_loader: "@train#dataloader"
    inferer: "@train#inferer"
    objective: "@objective"
    generator: "@generator"
    adversary: "@adversary"
    extractors: {perception: "@perception"}
    train_handlers: "@train#handlers"

validate:
  preprocessing:
    _target_: petdenoise.tensors_only
    _mode_: callable
  dataset:
    _target_: Dataset
    data: "@validation_scans"
    transform: "@validate#preprocessing"
  dataloader:
    _target_: DataLoader
    dataset: "@validate#dataset"
  inferer:
    _target_: petdenoise.WholeScan
    channels: "@channels"
  key_metric:
    val_loss:
      _target_: ignite.metrics.Average
      output_transform: "$lambda values: values['loss']"
  handlers:
    - _target_: TensorBoardStatsHandler
      _disabled_: "@silent"
      summary_writer: "@summary_writer"
      iteration_log: false
    - _target_: petdenoise.Pictures
      _disabled_: "@silent"
      summary_writer: "@summary_writer"
  by_dose:
    _target_: petdenoise.LossByDose
    doses: $[sample.case.dose for sample in @cohort.samples('validation')] if @cohort else []
  evaluator:
    _target_: petdenoise.Validator
    device: "@device"
    val_data_loader: "@validate#dataloader"
    network: "@network"
    inferer: "@validate#inferer"
    objective: "@objective"
    key_val_metric: "@validate#key_metric"
    val_handlers: $[@validate#by_dose, *@validate#handlers]

initialize:
  - _target_: petdenoise.check_settings
  - {_target_: petdenoise.require_device, device: "@device"}
  - ["@simulated_training", "@simulated_validation", "@augmentations"]  # A wrong range shows before any output.
  - _target_: petdenoise.require_cohort
  - $monai.utils.set_determinism(@seed)
training:
  - _target_: petdenoise.try_network
  - {_target_: petdenoise.require_unseen, cases: "@site_cases", started_from: "@finetune", held_out: false}
  - "@run_dir"
  - $@cohort and @cohort.record(@run_dir)
  - {_target_: petdenoise.record_patients, cohort: "@cohort", run_dir: "@run_dir", started_from: "@finetune"}
  - "@origin"
  - $@train#trainer.run()
  - $@summary_writer and @summary_writer.close()
  - "@export"
  - "@held_out"
  - "@clean_up"
  - "@card"
cross_validation:
  - _target_: petdenoise.try_network
  - {_target_: petdenoise.require_unseen, cases: "@site_cases", started_from: "@finetune", held_out: true}
  - _target_: petdenoise.cross_validate
    cases: "@cases"
    folds: "@folds"
    run_dir: "@run_dir"
    cache_dir: "@cache_dir"
  - "@clean_up"
run: "@training"
