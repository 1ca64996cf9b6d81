# The default model's short second stage: larger patches, and more weight on the lesions' uptake.
losses#error#loss#lesion_weight: 20
patch_size: [40, 64, 64]
batch_size: 3
learning_rate: 0.0005
max_epochs: 6
val_interval: 6
