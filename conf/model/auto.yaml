name: auto
_target_: deferkit.classifiers.Auto
C: 1.0
max_iter: 100
leaves: 31
learning_rate: 0.1
# The earlier names of C, max_iter and learning_rate.
inverse_penalty: null
rounds: null
shrinkage: null
