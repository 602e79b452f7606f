"""From rows of a table to a network's inputs, in a form that a policy stores."""
