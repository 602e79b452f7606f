# @package _global_
# Your own torch Datasets. docs/getting-started/lightning.md explains these keys.
data:
  name: dataset
  _target_: deferkit.data.torch_datasets.TorchDatasets
  factory: ???
  arguments: {}
  classes: null
  num_workers: 0
  validation_share: 0.1
  version: null

epochs: 10
