# @package _global_
# Calibrate and score a timm classifier that was trained elsewhere. It needs model.backbone, model.weights and
# model.real_label. Raise trainer.max_epochs to fine-tune it first.
defaults: [_faces, _self_]

model:
  _target_: models.timm_classifier.TimmClassifier

samples: {size: 224}
trainer: {max_epochs: 0}

scales:
  smoke:
    model: {backbone: resnet10t, weights: null}
  small:
    samples: {size: 224}
    trainer: {max_epochs: 0}
