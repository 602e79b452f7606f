name: wideresnet-28-10
_target_: deferkit.networks.WideResNet
depth: 28
width: 10
