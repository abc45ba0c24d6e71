# @package _global_
# The backbone then FTT.
defaults: [flow_variant_1, _self_]

model: {variant: 4}
