name: boosting
_target_: deferkit.classifiers.Boosting
rounds: 100
leaves: 31
shrinkage: 0.1
