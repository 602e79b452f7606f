# @package _global_
# Team accuracy and coverage against α, for a classifier that needs help and one that needs little.
defaults:
  - override /data: fashion_mnist
baselines: false
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed: range(3)
      model: cnn-1,cnn-20
      alpha: 0,0.1,0.5,1
