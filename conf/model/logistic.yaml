name: logistic
_target_: deferkit.classifiers.Logistic
inverse_penalty: 1.0
