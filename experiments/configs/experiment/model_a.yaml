# @package _global_
defaults: [model_b, _self_]

model: {kernels: [5, 3]}
