# @package _global_
defaults:
  - override /expert: column
  - override /model: cnn-20
  - override /rejector: cnn-12

# docs/guides/tables.md explains these keys.
data:
  name: image_folder
  _target_: deferkit.data.image_folder.ImageFolder
  path: null
  encoding: null
  label: null
  label_case: null
  expert: null
  correct: null
  reviewer: null
  pool: true
  abstain: null
  pending: null
  image: null
  id: null
  split: null
  group: null
  time: null
  slices: null
  splitting: auto
  encoder: null
  image_size: null
  validation_share: 0.2
  test_share: 0.2

epochs: 30
batch_size: 64
learning_rate: 0.002
