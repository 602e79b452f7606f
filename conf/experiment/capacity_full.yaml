# @package _global_
# The paper's Figure 2 at its own size, for a GPU cluster.
defaults:
  - override /data: cifar10
  - override /rejector: cnn-100-wide

epochs: 100
learning_rate: 0.001

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: cnn-1,cnn-3,cnn-4,cnn-6,cnn-12,cnn-20,cnn-100,cnn-100-wide
      method: joint,staged
      # As in the paper.
      method.calibrate if method=staged: false
      seed: range(10)
