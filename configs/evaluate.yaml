# Denoises a cohort's low-dose scans and evaluates the results against its full-dose scans, as
# `petdenoise evaluate` does. docs/evaluation.md is the manual.
bundle_root: .
model: "@bundle_root"
device: auto
# Run each network alone, without its model's guard and grain. By default, if there are methods to compare.
bare: $bool(@methods)
output_dir: $@bundle_root + '/runs/evaluation'

# Each folder holds one scan for each case. With no dataset_dir, the scans are simulated.
dataset_dir: null
folders:
  reference: full
  low: low
  lesions: lesions
  regions: regions
  ct: ct
  # For a model that takes them.
  t1: t1
  t2: t2
  flair: flair
simulation:
  _target_: petdenoise.Phantoms
  anatomy: body
  count: 4
  dose: 0.25
  spacing: [3, 3, 3]
  kind:
    _target_: petdenoise.LesionKind
    contrast: [3, 6]

# Further methods to compare with, by name: a folder of results, a model, or a list of these, one for each run.
# `model` is called Denoised, so that name adds runs to it.
methods: null
# Add the measures of the Ultra-low Dose PET challenge.
challenge: false
amyloid_cutoff: null
nema_ratio: null

model_files:
  _target_: petdenoise.load_model
  name_or_folder: $str(@model)
  device: "@device"
  bare: "@bare"
trial:
  _target_: petdenoise.Trial
  model: "@model_files"
  dataset_dir: "@dataset_dir"
  folders: "@folders"
  simulation: "@simulation"
  methods: "@methods"
  challenge: "@challenge"
  amyloid_cutoff: "@amyloid_cutoff"
  nema_ratio: "@nema_ratio"

validate:
  # Means over the scans.
  key_metric:
    lesions_kept: {_target_: ignite.metrics.Average, output_transform: "$lambda case: case['measures']['tp']"}
  additional_metrics:
    lesions_lost: {_target_: ignite.metrics.Average, output_transform: "$lambda case: case['measures']['fn']"}
    lesions_invented: {_target_: ignite.metrics.Average, output_transform: "$lambda case: case['measures']['fp']"}
    psnr_independent: {_target_: ignite.metrics.Average, output_transform: "$lambda case: case['measures']['psnr_independent']"}
    psnr: {_target_: PSNRMetric, max_val: 1}  # Against the reference, by whose peak the images are divided.
  handlers:
    - _target_: petdenoise.ReportSaver
    - _target_: MetricsSaver
      save_dir: $str(@output_dir) + '/monai'
      metric_details: "*"
      summary_ops: "*"
      batch_transform: "$lambda case: [{'filename_or_obj': case.number}]"
  evaluator:
    _target_: petdenoise.TrialEvaluator
    trial: "@trial"
    output_dir: "@output_dir"
    key_val_metric: "@validate#key_metric"
    additional_metrics: "@validate#additional_metrics"
    val_handlers: "@validate#handlers"

initialize:
  - _target_: petdenoise.check_settings
    config: evaluate.yaml
evaluation:
  - $@validate#evaluator.run()
run: "@evaluation"
