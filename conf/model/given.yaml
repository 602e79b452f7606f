name: given
_target_: deferkit.classifiers.PrecomputedClassifier
