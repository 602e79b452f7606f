name: dod
_target_: deferkit.active.DoD
batch: 5
growth: 0.1
live: auto
