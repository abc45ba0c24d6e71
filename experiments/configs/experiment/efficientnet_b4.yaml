# @package _global_
# EfficientNet-B4 (Tan and Le 2019), as in DeepfakeBench.
defaults: [_deepfakebench, _self_]

model: {_target_: EfficientNet, backbone: tf_efficientnet_b4.aa_in1k}

scales:
  smoke:
    model: {backbone: test_efficientnet}
