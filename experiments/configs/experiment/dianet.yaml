# @package _global_
# DIANet (Hu et al., IJCAI 2021).
model:
  _target_: models.dianet.DIANet
  backbone: resnet50.a1_in1k
  pretrained: true
  weights: null
  stage: -1
  tuning: full
  normalise_features: false
  resize_features: true
  width: 256
  gcb: true
  lab: true
  difference: false
  regions: [left_eye, right_eye, nose, mouth]
  dropout: 0.5
  optimizer: sgd
  lr: 1.0e-3
  weight_decay: 1.0e-4
  momentum: 0.9

samples:
  _target_: datamodules.samples.paired.PairedFrameDataModule
  size: 224
  interval: [5, 15]
  references: 1
  augment: true

when:
  protocol=deepfakebench: {faces: {frames: 0}}  # It needs neighbouring frames.
  preprocess=paper: {faces: {detector: retinaface}}

scales:
  smoke:
    model: {backbone: resnet18.a1_in1k, pretrained: false, stage: 2, width: 16, optimizer: adamw}
    samples: {size: 32}
  small:
    model: {backbone: resnet18.a1_in1k, stage: 2, width: 64, dropout: 0.1, optimizer: adamw}
    samples: {size: 64}
    trainer: {max_epochs: 12}
