# @package _global_
# SPSL (Liu et al., CVPR 2021), as in DeepfakeBench.
defaults: [_deepfakebench, _self_]

model: {_target_: SPSL, backbone: legacy_xception.tf_in1k}
samples: {samples_per_video: 4}

scales:
  smoke:
    model: {backbone: test_efficientnet}
