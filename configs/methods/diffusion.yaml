# A conditional diffusion model: MONAI's network and scheduler, on what a smoothed copy of the scan lacks.
name: diffusion
widths: [16, 32]  # Small enough for a CPU. With a GPU, try [64, 128, 128].
sampling_steps: 2  # More steps give a freer sample, with a lower PSNR.
network_def:
  _target_: petdenoise.ConditionalDiffusion
  steps: "@sampling_steps"
  network:
    _target_: monai.networks.nets.DiffusionModelUNet
    spatial_dims: 3
    in_channels: $18 + 8 * len(@channels)
    out_channels: 9
    channels: "@widths"
    num_res_blocks: 1
    attention_levels: $[False] * len(@widths)
    norm_num_groups: 1
  scheduler:
    _target_: monai.networks.schedulers.DDIMScheduler
    schedule: cosine
    prediction_type: sample  # Or v_prediction.
    clip_sample: false
losses:
  error:  # In training, on one step's output. In validation, on the sampled image.
    _target_: petdenoise.Term
    loss: {_target_: torch.nn.MSELoss}
patch_size: [24, 32, 32]
learning_rate: $5e-4 if @finetune else 3e-3
optimizer#weight_decay: 0.05
export#grain: 0
