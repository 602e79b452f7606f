name: sgd
_target_: torch.optim.SGD
lr: ${learning_rate}
weight_decay: ${weight_decay}
momentum: 0.9
