name: adamw
_target_: deferkit.modules.optimisation.AdamW
lr: ${learning_rate}
weight_decay: ${weight_decay}
