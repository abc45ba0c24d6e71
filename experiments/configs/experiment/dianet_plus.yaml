# @package _global_
# Our own detector: GenD with self-blends, stronger augmentation and a time branch. See docs/generalising.md.
defaults: [gend, _self_]

model: {_target_: DIANetPlus, width: 64, time_weight: 1.0}

samples:
  _target_: OptionalReferenceDataModule
  interval: [5, 15]
  references: 1
  self_blend: 0.4
  blend_styles: [sbi, swap]
  blend_varies: true
  degrade: true
  transform: {_target_: FramingTransform}

when:
  protocol=deepfakebench: {faces: {frames: 0}}  # The time branch needs neighbouring frames.

scales:
  smoke:
    samples: {size: 48}
  small:  # So short a training needs all its steps for the label.
    model: {loss_weights: {uniformity: 0.0, alignment: 0.0}}
    samples: {degrade: false}
