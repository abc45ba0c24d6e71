# @package _global_
# DenseNet and a bidirectional GRU over five consecutive faces (Sabir et al. 2019).
model:
  _target_: models.cnn_rnn.CNNRNN
  backbone: densenet121.tv_in1k
  pretrained: true
  weights: null
  hidden: 256
  optimizer: adam
  lr: 1.0e-4
  weight_decay: 0.0

samples:
  _target_: datamodules.samples.sequences.SequenceDataModule
  consecutive: true
  frames: 5
  size: 224
  augment: true
  batch_size: 16

when:
  protocol=deepfakebench: {faces: {frames: 0}}  # It needs neighbouring frames.
  preprocess=paper: {faces: {detector: retinaface}}

scales:
  smoke:
    model: {backbone: resnet10t, pretrained: false, hidden: 8}
    samples: {size: 32}
  small:
    model: {backbone: resnet18.a1_in1k, hidden: 64}
    samples: {size: 64, samples_per_video: 8}
    evaluation: {targets: 8}
    trainer: {max_epochs: 6}
