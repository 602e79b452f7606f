name: wandb
_target_: deferkit.training.loggers.wandb_run.WandbLogger
project: deferkit
entity: null
group: null
tags: []
mode: auto
patience_seconds: 30
