# @package _global_
# `capacity` with the paper's rejector, five widths and five seeds, on few enough images for a CPU.
defaults:
  - capacity
  - _self_
  - override /rejector: cnn-100-wide

data:
  train_cases: 10000
epochs: 4
# Each further α would cost another epoch of the wide rejector.
alpha: 0.5

hydra:
  sweeper:
    params:
      model: cnn-1,cnn-4,cnn-12,cnn-20,cnn-100
      seed: range(5)
