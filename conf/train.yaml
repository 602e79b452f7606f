# Later entries win, so a data set can bring its own expert, networks and training length.
defaults:
  - _self_
  - expert: class_subset
  - method: joint
  - loss: cross_entropy
  - model: mlp
  - rejector: mlp
  - active: none
  - optimizer: adamw
  - scheduler: cosine
  - callbacks: null
  - trainer: default
  - logger: csv
  - data: digits
  - experiment: null
  - cluster: null
  - debug: null

seed: 0
epochs: 100
batch_size: 128
min_epoch_steps: 0
learning_rate: 0.001
weight_decay: 0.01
warmup: 0.0
augment: false
callbacks: {}

alpha: auto
label_fraction: null
label_budget: null

defer_cost: 0.0
cost_matrix: null
post_hoc_fee: false
tune_threshold: null
max_defer: null
capacity: null
max_error: null
max_error_confidence: 0.95
agreement: null
agreement_confidence: 0.95
combine: false

baselines: true

output_dir: outputs
stage_cache: true
force: false

hydra:
  output_subdir: null
  job:
    chdir: false
  run:
    dir: .
  sweep:
    dir: ${output_dir}/.sweeps/${now:%Y-%m-%d_%H-%M-%S-%f}
    subdir: .
  hydra_logging:
    handlers:
      console:
        stream: ext://sys.stderr
    root:
      level: WARNING
  job_logging:
    handlers:
      console:
        stream: ext://sys.stderr
      file:
        delay: true
    root:
      level: WARNING
      handlers: [console]
  help:
    app_name: deferkit train
    header: |
      usage: deferkit train [-m] [GROUP=CHOICE | KEY=VALUE]...

      Trains one run. With -m, values may be lists (seed=0,1,2), and every combination is run.
    footer: The keys are explained in docs/reference/configuration.md.
    template: |
      ${hydra.help.header}
      == Groups ==

      $APP_CONFIG_GROUPS
      == Keys ==

      $CONFIG
      ${hydra.help.footer}
