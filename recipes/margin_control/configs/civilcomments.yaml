# Tables 1 and 2 of Puli et al. 2023 on CivilComments:
#     hf-margctrl sweep --config recipes/margin_control/configs/civilcomments.yaml
# The architecture, the optimiser and the two selection rules are the paper's. The batch size, the epochs and every grid
# are recalled, and were not checked against it.
dataset: civilcomments
model: google-bert/bert-base-uncased
optim: adamw_torch
per_device_train_batch_size: 16
num_train_epochs: 10
max_length: 220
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
space: # a/b is a for non-toxic and b for toxic
  - learning_rate=1e-6,1e-5
  - weight_decay=1e-4,1e-3,1e-2,1e-1
  - sigma-damp:class_scale=1/2,1/4,2/4
  - sigma-stitch:class_scale=1/2,1/4,1/8,1/12,2/4,2/8,2/12
  - penalty=0.1
  - target_margin=1/1,1/2,0/1,0/2,-1/1,-1/2
  - jtt:first_stage_epochs=1,2
  - jtt:upweight=4,5,6
  - cnc:first_stage_epochs=1,2
  - cnc:infer_by=predictions,clusters
  - cnc:contrastive_temperature=0.05,0.1
  - cnc:contrastive_weight=0.5,0.75
  - cnc:per_device_train_batch_size=64 # one block of four sets of 16
output_dir: runs/margin_control/civilcomments
