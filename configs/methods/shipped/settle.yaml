# The default model's last, short run. It goes on top of finish.yaml, and makes the model more cautious.
losses#error#loss: {_target_: petdenoise.UptakeLoss, lesion_weight: 65, overshoot_weight: 45, repeat_weight: 35, repeat_voxel_weight: 3}
learning_rate: 0.0002
max_epochs: 2
