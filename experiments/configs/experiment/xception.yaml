# @package _global_
# Xception on face crops, all of it trained (Rössler et al. 2019).
defaults: [_faces, _self_]

model:
  _target_: models.classifier.Classifier
  backbone: legacy_xception.tf_in1k
  pretrained: true
  weights: null
  trained_convolutions: null
  tuning: full
  normalise_features: false
  dropout: 0.0
  lr: 2.0e-4

samples: {size: 299}

scales:
  smoke:
    model: {backbone: resnet10t, pretrained: false}
