"""From rows of a table to a network's inputs, in a form that a policy stores."""

# Of the plain values that a preprocessor's `state` gives.
PREPROCESSING_FORMAT = 1
