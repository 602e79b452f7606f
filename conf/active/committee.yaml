name: committee
_target_: deferkit.active.RejectorCommittee
batch: 5
growth: 0.1
live: auto
heads: 16
