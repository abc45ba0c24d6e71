# @package _global_
# What the full-frame paper's recipes share (Lamichhane et al. 2022). It keeps the best F1, with real as positive.
model:
  optimizer: rmsprop
  lr: 1.0e-3
  weight_decay: 0.0

samples:
  _target_: datamodules.samples.frames.FrameDataModule
  whole: true
  size: 224
  pool: null
  augment: false
  feature_budget: 50

monitor: val_frame_f1_real
patience: 60

trainer:
  max_epochs: 60

scales:
  smoke:
    samples: {size: 32}
  small:
    samples: {size: 96}
    trainer: {max_epochs: 6}
