# @package _global_
# Every method and loss under the paper's protocol, with every answer, for a GPU cluster.
defaults:
  - override /data: cifar10

epochs: 100
learning_rate: 0.001

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: cifar10,cifar10n,cifar10h,hatespeech
      method: joint,semi_supervised,staged,selective,triage,label_aware,two_stage
      loss: cross_entropy,quadratic,one_vs_all,asymmetric,realizable,mixture
      method.loss if method=two_stage: mao,narasimhan
      seed: range(10)
