# @package _global_
defaults:
  - override /expert: half_space
  - override /model: linear
  - override /rejector: linear

data:
  name: half_spaces
  _target_: deferkit.data.half_spaces.HalfSpaces
  cases: 1000
  test_cases: 5000
  features: 30
  distribution: clusters
  validation_share: 0.1

epochs: auto
batch_size: auto
learning_rate: auto
