name: half_the_classes
_target_: deferkit.experts.ClassSubsetExpert
k: null
first: 0
