# @package _global_
# `figure2_fashion` on the paper's data set. scripts/reproduce gives it a stronger rejector.
defaults:
  - override /data: cifar10
  - override /rejector: cnn-20

epochs: 8
batch_size: 128
learning_rate: 0.001
alpha: 0.1
baselines: false

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(3)
      model: cnn-1,cnn-4,cnn-12,cnn-50
      method: joint,staged
      # As in the paper.
      method.calibrate if method=staged: false
