# @package _global_
# SBI (Shiohara and Yamasaki, CVPR 2022): real faces beside their own self-blends, and no fake at all.
defaults: [_published, _self_]

model:
  _target_: SBI
  backbone: tf_efficientnet_b4.ap_in1k
  dropout: 0.4
  rho: 0.05
  optimizer: sgd
  lr: 1.0e-3
  momentum: 0.9
  weight_decay: 0.0
  scheduler: {_target_: LateDecay, start: 0.75}

samples:
  size: 380
  samples_per_video: 8
  self_blend: 1.0
  blend_styles: [sbi]
  source_paired: true
  transform: {_target_: SBITransform}

faces: {align: false}
trainer: {max_epochs: 100}

scales:
  smoke:
    model: {backbone: test_efficientnet}
  small:
    model: {optimizer: adamw}  # SGD at this rate needs far more steps.
    samples: {size: 96}
