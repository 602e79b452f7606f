# The classifier's network gets one more output for each expert.
name: shared
_target_: deferkit.networks.Shared
