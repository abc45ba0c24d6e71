# @package _global_
# The backbone then MobileNet blocks, added to FTT on the image.
defaults: [_flow, _self_]

model:
  _target_: models.flow_variants.FlowVariant
  variant: 1
  lr: 1.0e-3
