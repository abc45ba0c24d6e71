# @package _global_
# What DIANet's single-frame baselines share. They get DIANet's crops and augmentation.
model:
  optimizer: adam
  weight_decay: 0.0

samples:
  _target_: datamodules.samples.frames.FrameDataModule
  pool: null
  augment: true
  feature_budget: 50

when:
  preprocess=paper: {faces: {detector: retinaface}}

scales:
  smoke:
    samples: {size: 32}
  small:
    samples: {size: 64}
    trainer: {max_epochs: 6}
