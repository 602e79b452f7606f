name: timm
_target_: deferkit.networks.TimmModel
architecture: resnet18
pretrained: false
image_size: null
options: {}
