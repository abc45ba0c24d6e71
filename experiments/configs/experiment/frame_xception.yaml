# @package _global_
# A frozen Xception on whole frames, with a new dense layer of 1024.
defaults: [_whole_frames, _self_]

model:
  _target_: models.classifier.Classifier
  backbone: legacy_xception.tf_in1k
  pretrained: true
  weights: null
  trained_convolutions: 0
  without_last_dense: false
  hidden: 1024
  dropout: 0.0
  classes: 1

samples:
  size: 299
  pool: 64

scales:
  smoke:
    model: {backbone: resnet10t, pretrained: false, without_last_dense: false}
    samples: {pool: 4}
  small:
    samples: {pool: 32}
