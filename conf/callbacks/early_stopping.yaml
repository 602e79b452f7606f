early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: validation_cost
  patience: 5
  # A stage that has no answers on validation cases has no such figure, and runs to its end.
  strict: false
