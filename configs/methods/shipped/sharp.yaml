# The default model's last stage, on top of finish.yaml: sharp brains on fine grids join the data.
sharp_training:
  _target_: petdenoise.training.synthetic.SharpBrains
  count: 260
  seed: $@seed + 2
  heads: "@simulated_training#heads"
+training_scans#sources: ["@sharp_training"]
learning_rate: 0.0006
max_epochs: 3
steps_per_epoch: 450
