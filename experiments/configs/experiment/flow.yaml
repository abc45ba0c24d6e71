# @package _global_
# An ImageNet network on pictures of optical flow.
defaults: [_flow, _self_]

model:
  _target_: models.classifier.Classifier
  classes: 2
