# @package _global_
# Team accuracy and coverage against α, under the paper's protocol, for a GPU cluster.
defaults:
  - override /data: cifar10
  - override /rejector: cnn-100-wide

epochs: 100
learning_rate: 0.001

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      alpha: 0,0.1,0.25,0.5,0.75,1
      seed: range(10)
