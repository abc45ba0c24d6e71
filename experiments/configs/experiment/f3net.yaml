# @package _global_
# F3Net (Qian et al., ECCV 2020), as in DeepfakeBench: its first branch only, and no augmentation.
defaults: [_deepfakebench, _self_]

model: {_target_: F3Net, backbone: legacy_xception.tf_in1k, dropout: 0.5}
samples: {transform: null}

scales:
  smoke:
    model: {backbone: test_efficientnet}
