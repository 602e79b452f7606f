# @package _global_
# Query strategies under the paper's protocol, for a GPU cluster. A run's rounds give its curve.
defaults:
  - override /data: cifar10
  - override /method: label_aware
  - override /model: cnn-100-wide

epochs: 100
learning_rate: 0.001
label_budget: 400

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      expert: class_subset,region,noisy_region,cifar10n,cifar10h
      active: dod,entropy,random
      seed: range(10)
