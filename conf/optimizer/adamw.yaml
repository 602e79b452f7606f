name: adamw
_target_: torch.optim.AdamW
lr: ${learning_rate}
weight_decay: ${weight_decay}
