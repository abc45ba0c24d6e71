# @package _global_
# The flow paper's baseline (Amerini et al. 2019): larger crops, and one sigmoid.
defaults: [flow, _self_]

model: {classes: 1}
samples: {crop: 300}

scales:
  small:
    samples: {crop: 128}
