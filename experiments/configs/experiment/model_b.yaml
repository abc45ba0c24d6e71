# @package _global_
# The paper's batch is 8 at this size and at 540x960, and 32 below that.
defaults: [_whole_frames, _self_]

model:
  _target_: models.full_frame.FullFrameCNN
  kernels: [11, 5]
  filters: [32, 64]
  dropouts: [0.8, 0.6]

samples:
  size: [1080, 1920]
  batch_size: 8

scales:
  smoke:
    samples: {size: [27, 48]}
  small:
    samples: {size: [72, 128], batch_size: 32}
