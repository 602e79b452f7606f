name: label_aware
_target_: deferkit.methods.LabelAware
ignores: [alpha, loss, post_hoc_fee, rejector]
correct_classes: false
