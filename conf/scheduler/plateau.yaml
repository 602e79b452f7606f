name: plateau
_target_: deferkit.modules.optimisation.ReduceLROnPlateau
factor: 0.3
patience: 2
monitor: validation_cost
