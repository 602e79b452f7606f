name: boosting
_target_: deferkit.classifiers.Boosting
max_iter: 100
leaves: 31
learning_rate: 0.1
# The earlier names of max_iter and learning_rate.
rounds: null
shrinkage: null
