# @package _global_
# The backbone then MobileNet blocks.
defaults: [flow_variant_1, _self_]

model: {variant: 3}
