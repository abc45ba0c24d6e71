# @package _global_
# What the sequence paper's recipes share (Eaton and Naghavi 2020). An epoch is each real video and as many fakes.
model:
  optimizer: adam
  lr: 5.0e-4
  lr_factors: [1.0, 0.4, 0.2]

samples:
  _target_: datamodules.samples.sequences.SequenceDataModule
  frames: 32
  size: 32
  augment: false
  samples_per_video: 1

scales:
  smoke:
    samples: {frames: 8, size: 16}
  small:
    # With few videos, an epoch would be a step or two, and the networks would learn the faces by heart.
    samples: {frames: 16, samples_per_video: 8, batch_size: 16, augment: true}
    trainer: {max_epochs: 6}
