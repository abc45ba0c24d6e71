# @package _global_
# FaceForensics++. FaceShifter and DeepFakeDetection are opt-in.
data:
  _target_: datamodules.corpora.ffpp.FaceForensics
  root: null
  split: official
  split_seed: 0
  methods: [Deepfakes, Face2Face, FaceSwap, NeuralTextures]
  compression: c23
