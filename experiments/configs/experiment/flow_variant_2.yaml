# @package _global_
# The backbone beside FTT on the image.
defaults: [flow_variant_1, _self_]

model: {variant: 2}
