# @package _global_
defaults:
  - override /model: cnn-20
  - override /rejector: cnn-20

data:
  name: fashion_mnist
  _target_: deferkit.data.FashionMnist
  root: data
  download: true
  validation_share: 0.1

epochs: 8
learning_rate: 0.001
