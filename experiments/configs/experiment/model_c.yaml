# @package _global_
defaults: [model_b, _self_]

model:
  kernels: [3, 3, 3]
  filters: [32, 64, 128]
  dropouts: [0.8, 0.6, 0.25]

samples: {batch_size: 4}
