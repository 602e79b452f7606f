name: plateau
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
factor: 0.3
patience: 2
monitor: validation_cost
