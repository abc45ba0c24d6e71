# @package _global_
# What the flow paper's recipes share (Nassif et al., Sensors 2022).
model:
  backbone: vgg16.tv_in1k
  pretrained: true
  weights: null
  trained_convolutions: 2
  dropout: 0.2
  optimizer: adam
  lr: 1.0e-4
  weight_decay: 0.0
  plateau: 5

samples:
  _target_: datamodules.samples.flow.FlowDataModule
  crop: 130
  size: 224
  estimator: dis
  weights: null
  pretrained: true
  colouring: middlebury
  pool: 32
  feature_budget: 50

face_size_key: crop

trainer:
  max_epochs: 25

when:
  protocol=deepfakebench: {faces: {frames: 0}}  # It needs neighbouring frames.
  preprocess=paper: {samples: {estimator: pwcnet}}
  demo: {data: {methods: [jittered]}}  # Flow sees motion, not colour.

scales:
  smoke:
    model: {backbone: resnet10t, pretrained: false}
    samples: {crop: 32, size: 32, pool: 4, pretrained: false}
  small:
    model: {backbone: resnet18.a1_in1k}
    samples: {crop: 64, size: 96}
    trainer: {max_epochs: 6}
