name: logistic
_target_: deferkit.classifiers.Logistic
C: 1.0
# The earlier name of C.
inverse_penalty: null
