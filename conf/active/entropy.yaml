name: entropy
_target_: deferkit.active.EntropyQueries
batch: 5
growth: 0.1
live: auto
