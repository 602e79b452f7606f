name: half_space
_target_: deferkit.experts.HalfSpaceExpert
accuracy: 1.0
accuracy_elsewhere: 0.7
