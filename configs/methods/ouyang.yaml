# Ouyang et al. 2019, at the paper's size and settings. docs/ouyang.md maps the paper to these names.
name: ouyang
anatomy: brain
phantoms: {anatomy: amyloid, count: 40, dose: 0.01, spacing: [2.78, 1.17, 1.17]}
folds: 4
needs_status: $@perceptual and not (@vgg16 or @classifier_dir)

slices: 9  # or 1, 5
l1_weight: 100  # or 50, 200
adversarial: matching  # or paired, plain, none
perceptual: true
perceptual_scale: authors
vgg16: null  # A file or a hub name, to use in place of the classifier.
classifier_dir: null  # A finished run of classifier.yaml. Without one, the classifier is trained first.

matrix: 256
patch_size: ["@slices", "@matrix", "@matrix"]
patch#flips: [1, 2]
patch#margin: 20
augmentations: []
batch_size: 4
max_epochs: 100
steps_per_epoch: $len(@training_scans) * 49 // @batch_size
learning_rate: 0.0002
optimizer: {_target_: torch.optim.Adam, params: $@network.to(@device).parameters(), lr: "@learning_rate", fused: true}
optimizer#betas: [0.5, 0.999]
schedule: null
generator#steps: $2 if @adversary else 1
generator#max_gradient_norm: null
# The paper's network as it is, without grain. Held-out scans are denoised without the guard too.
export#grain: 0

network_def:
  _target_: petdenoise.SliceUNet
  slices: "@slices"
  channels: $len(@channels)
adversarial_form: $one_of('adversarial', @adversarial, 'matching', 'paired', 'plain', 'none')
discriminator:
  _target_: petdenoise.SliceDiscriminator
  slices: "@slices"
  channels: $len(@channels)
adversary:
  _target_: petdenoise.Adversary
  _disabled_: $@adversarial_form == 'none'
  loss: {_target_: petdenoise.DiscriminatorLoss}
  updater:
    _target_: petdenoise.Updater
    network: "@discriminator"
    optimizer:
      _target_: torch.optim.Adam
      params: $@discriminator.to(@device).parameters()
      lr: "@learning_rate"
      betas: [0.5, 0.999]
      fused: true

classifier_settings: {}  # Overrides for classifier.yaml.
classifier:
  _target_: petdenoise.classifier_for
  _disabled_: $not @perceptual or bool(@vgg16)
  cohort: "@cohort"
  run_dir: "@run_dir"
  trained_in: "@classifier_dir"
  settings: $dict(device=@device, precision=@precision, seed=@seed, matrix=@matrix) | @classifier_settings
vgg16_network:
  _target_: petdenoise.VGG16
  _disabled_: $not (@perceptual and @vgg16)
  weights: "@vgg16"
perception:
  _target_: petdenoise.Perception
  _disabled_: $not @perceptual
  network: $@vgg16_network or @classifier

losses:
  l1:
    _target_: petdenoise.Term
    loss: {_target_: torch.nn.L1Loss}
    weight: "@l1_weight"
  adversarial:
    _target_: petdenoise.Term
    loss: {_target_: petdenoise.AdversarialLoss}
    inputs: [discriminator.pred]
    weight: $@adversarial_form == 'plain'
  matching:
    _target_: petdenoise.Term
    loss: {_target_: petdenoise.FeatureMatchingLoss, paired: $@adversarial_form == 'paired'}
    inputs: [discriminator.pred, discriminator.label]
    weight: $@adversarial_form in ('matching', 'paired')
  content:
    _target_: petdenoise.Term
    _disabled_: $not @perceptual
    loss: {_target_: petdenoise.ContentLoss, scale: "@perceptual_scale"}
    inputs: [perception.pred, perception.label]
    weight: 1000
  style:
    _target_: petdenoise.Term
    _disabled_: $not @perceptual
    loss: {_target_: petdenoise.StyleLoss, scale: "@perceptual_scale"}
    inputs: [perception.pred, perception.label]
    weight: 10000
