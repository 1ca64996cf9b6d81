# The amyloid status classifier of Ouyang et al. 2019, trained on full-dose slices. It is not a denoiser:
# give its output_dir to ouyang.yaml as classifier_dir.
name: classifier
phantoms: {anatomy: amyloid, count: 40, dose: 0.01, spacing: [2.78, 1.17, 1.17]}
folds: 4
needs_status: true
dose: 1  # Scans with no low-dose side need none made.

matrix: 256
patch_size: [1, "@matrix", "@matrix"]
patch#flips: [1, 2]
patch#margin: 20
patch#keys: [image, label, spacing, status]
augmentations: [{_target_: petdenoise.VaryQuality}]
batch_size: 16
max_epochs: 50
steps_per_epoch: 100
patience: 8
learning_rate: 0.0003
optimizer: {_target_: torch.optim.Adam, params: $@network.to(@device).parameters(), lr: "@learning_rate", fused: true}

network_def:
  _target_: petdenoise.AmyloidClassifier
network#network: "@network_def"  # It is not a generator.
losses:
  status:
    _target_: petdenoise.Term
    loss: {_target_: petdenoise.StatusLoss}
    inputs: [pred, status]
train#inferer#keys: [label]
validate#inferer: {_target_: petdenoise.voting_scores, _mode_: callable}
validate#handlers#1#_disabled_: true

export:
  _target_: petdenoise.save_classifier
  network: "@network"
  run_dir: "@run_dir"
held_out:
  _target_: petdenoise.write_votes
  network: "@network"
  cohort: "@cohort"
  folder: "@held_out_dir"
