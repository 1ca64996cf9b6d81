# PT-WGAN on the default model's data, for a comparison of the two. It goes on top of shipped, then pt_wgan.
name: pt_wgan_shipped_data
phantoms: null
patch#thresholds: {}
patch_size: [9, 32, 32]
batch_size: 4
steps_per_epoch: 200
pretrain_epochs: 10
max_epochs: 11
val_interval: 11
simulated_validation#count: 1
learning_rate: 0.00001
pretrain_learning_rate: 0.0003
optimizer: {_target_: torch.optim.Adam, params: $@network.to(@device).parameters(), lr: "@learning_rate", fused: true}
generator#max_gradient_norm: 1.0  # Without it, one very hot patch silences the last ReLU for good.
held_out: null
export#coarse_pass: false
export#bfloat16: false
