# The settings of pocket_matched with LoRA, which a remote trainer needs. The server must have been started on the same model:
# `make skyrl` makes runs/warm and serves it. See docs/remote-trainers.md.
model: runs/warm
warmup: {steps: 0}
lora_rank: 8
steps: 80
groups: 16
advantage_std_normalization: false
skip_zero_advantage_trajectories: false
remove_constant_reward_groups: true
loss_type: ppo
sum_over_tokens: true
clip_low: 0.8
clip_high: 1.28
learning_rate: 4.0e-3
schedule: constant
adam_beta1: 0.9
adam_beta2: 0.95
adam_epsilon: 1.0e-8
weight_decay: 0.0
max_grad_norm: 1.0
