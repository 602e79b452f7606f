# @package _global_
# Every method and loss at equal compute, with all answers and with 200. Needs the `encoders` extra.
defaults:
  - override /data: fashion_mnist
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      data: half_spaces,hatespeech,cifar10h,fashion_mnist
      seed: range(5)
      label_budget: null,200
      method: joint,semi_supervised,staged,two_stage,triage,selective,label_aware
      loss: cross_entropy
      loss if method=joint: cross_entropy,quadratic,one_vs_all,asymmetric,realizable,mixture
      method.loss if method=two_stage: mao,narasimhan
      # label_aware's run brings the corrected threshold.
      baselines: false
      baselines if method=label_aware: true

      # Each entry may make 48 passes of one network over the data, its search included.
      epochs: 19
      epochs if loss=cross_entropy: 12
      epochs if loss=quadratic: 12
      epochs if loss=realizable: 8
      epochs if method=semi_supervised: 16
      epochs if method=staged: 24
      epochs if method=two_stage: 16
      epochs if method=triage: 9
      epochs if method=selective: 48
      epochs if method=label_aware: 48
      batch_size: 256
      min_epoch_steps: 30
      learning_rate: 0.003

      model: mlp
      rejector: mlp
      model if data=half_spaces: linear
      rejector if data=half_spaces: linear
      learning_rate if data=half_spaces: 0.1
      data.encoder if data=hatespeech: sentence-transformers/all-MiniLM-L6-v2
      data.encoder if data=cifar10h: timm/resnet18.a1_in1k
      data.image_size if data=cifar10h: 128
      # The votes cover the test images alone, so the training images only scale the vectors.
      data.train_cases if data=cifar10h: 1000
