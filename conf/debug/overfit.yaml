# @package _global_
# One batch again and again. A sound network and loss take its training loss near its floor.
epochs: 100
trainer:
  overfit_batches: 1
force: true
output_dir: outputs/debug
