# One process for each GPU, on one machine or several. List it after the other config files:
#   torchrun --nproc_per_node 2 -m monai.bundle run training --config_file configs/train.yaml,configs/multi_gpu_train.yaml
# Each process draws its own batch, and every update averages their gradients. All must see the same output_dir.
device: $'cuda:' + os.environ['LOCAL_RANK'] if torch.cuda.is_available() else 'cpu'
+initialize:
  - $@device == 'cpu' or torch.cuda.set_device(@device)
  - $torch.distributed.is_initialized() or torch.distributed.init_process_group('gloo' if @device == 'cpu' else 'nccl', timeout=timedelta(hours=6))
+imports:
  - $from datetime import timedelta
finalize:
  - $torch.distributed.destroy_process_group()
