# @package _global_
# Three hidden units cannot learn all ten digits, so it matters which ones the expert takes.
defaults:
  - override /data: digits
  - override /model: mlp-tanh

model:
  width: 3
