# @package _global_
# A search over the learning rate and α, by the team's cost on validation. Needs the `optuna` extra.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  mode: MULTIRUN
  sweeper:
    direction: minimize
    n_trials: 20
    n_jobs: 1
    sampler:
      seed: 0
    params:
      learning_rate: tag(log, interval(0.0001, 0.1))
      alpha: interval(0, 1)
