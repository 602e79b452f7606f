# @package _global_
# Two batches of each stage, to see that the parts fit together.
epochs: 1
trainer:
  limit_train_batches: 2
  limit_val_batches: 2
force: true
output_dir: outputs/debug
