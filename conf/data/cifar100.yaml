# @package _global_
defaults:
  - override /expert: half_the_classes
  - override /model: cnn-100
  - override /rejector: cnn-12

data:
  name: cifar100
  _target_: deferkit.data.cifar100.Cifar100
  root: data
  download: true
  validation_share: 0.1
  train_cases: null
  encoder: null
  image_size: null

# Sized for a laptop. On a GPU, take model=wideresnet, augment=true and more epochs.
epochs: 12
learning_rate: 0.002
