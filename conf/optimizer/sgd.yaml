name: sgd
_target_: deferkit.modules.optimisation.SGD
lr: ${learning_rate}
weight_decay: ${weight_decay}
momentum: 0.9
