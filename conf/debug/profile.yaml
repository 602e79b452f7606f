# @package _global_
# One epoch of each stage, and where its time went.
epochs: 1
trainer:
  profiler: simple
force: true
output_dir: outputs/debug
