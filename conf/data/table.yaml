# @package _global_
defaults:
  - override /expert: column
  - override /model: mlp
  - override /rejector: mlp

# docs/guides/tables.md explains these keys.
data:
  name: table
  _target_: deferkit.data.tables.table.Table
  path: null
  encoding: null
  label: null
  label_case: null
  expert: null
  correct: null
  model_correct: null
  classes: null
  reviewer: null
  pool: true
  abstain: null
  pending: null
  id: null
  ignore: null
  show: null
  split: null
  group: null
  time: null
  slices: null
  routes: null
  splitting: auto
  weight: null
  probabilities: null
  prediction: null
  confidence: null
  encoder: null
  numeric: null
  dates: null
  categorical: null
  text: null
  max_words: 2000
  validation_share: 0.2
  test_share: 0.2

epochs: auto
batch_size: auto
learning_rate: auto
