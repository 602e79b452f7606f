name: wideresnet-28-4
_target_: deferkit.networks.WideResNet
depth: 28
width: 4
