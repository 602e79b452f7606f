name: wideresnet
_target_: deferkit.networks.WideResNet
depth: 28
width: 4
