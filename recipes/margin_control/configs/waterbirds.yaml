# Tables 1 and 2 of Puli et al. 2023 on Waterbirds:
#     hf-margctrl sweep --config recipes/margin_control/configs/waterbirds.yaml
# The architecture, the optimiser and the two selection rules are the paper's. The batch size, the epochs and every grid
# are recalled, and were not checked against it.
dataset: waterbirds
model: timm/resnet50.tv_in1k
optim: adam # weight decay is coupled
per_device_train_batch_size: 128
num_train_epochs: 100
augment: false
balance: none
lr_scheduler_type: constant
warmup_steps: 0
fit_head: false
max_grad_norm: 0
eval_strategy: epoch

loss: [erm, sigma-damp, sigma-stitch, sd, marg-log, jtt, cnc]
select: [worst-group, label-balanced] # Table 1, and the nuisance-free Table 2
search: grid
seeds: [0, 1]
search_every_seed: true
space: # a/b is a for landbirds and b for waterbirds
  - learning_rate=1e-5,1e-4
  - weight_decay=1e-4,1e-3,1e-2,1e-1
  - sigma-damp:class_scale=1/2,1/4,2/4
  - sigma-stitch:class_scale=1/2,1/4,1/8,1/12,2/4,2/8,2/12
  - penalty=0.1
  - target_margin=1/1,1/2,1/2.5,1/3,0/1,0/2,0/2.5,0/3,-1/1,-1/2,-1/2.5,-1/3
  - jtt:first_stage_epochs=1,2,30
  - jtt:upweight=20,50,100
  - cnc:first_stage_epochs=1,2
  - cnc:infer_by=predictions,clusters
  - cnc:contrastive_temperature=0.05,0.1
  - cnc:contrastive_weight=0.5,0.75
output_dir: runs/margin_control/waterbirds
