# @package _global_
# The paper's Figure 3 at its own size, for a GPU cluster.
defaults:
  - override /data: cifar10
  - override /model: cnn-100-wide
  - override /rejector: cnn-100-wide

epochs: 100
learning_rate: 0.001

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      label_fraction: 0.001,0.003,0.01,0.03,0.1,0.3,1
      method: joint,staged,semi_supervised,label_aware
      # As in the paper.
      method.calibrate if method=staged: false
      seed: range(10)
