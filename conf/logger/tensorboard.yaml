name: tensorboard
_target_: pytorch_lightning.loggers.TensorBoardLogger
