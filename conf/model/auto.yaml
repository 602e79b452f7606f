name: auto
_target_: deferkit.classifiers.Auto
inverse_penalty: 1.0
rounds: 100
leaves: 31
shrinkage: 0.1
