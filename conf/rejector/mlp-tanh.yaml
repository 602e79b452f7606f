name: mlp-tanh
_target_: deferkit.networks.TanhMLP
width: 64
depth: 1
