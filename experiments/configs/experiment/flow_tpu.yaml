# @package _global_
# The flow paper's TPU recipe. It runs on any accelerator.
defaults: [flow, _self_]

model: {optimizer: adamax}
trainer: {precision: bfloat16}
