# @package _global_
# Effort (Yan et al., ICML 2025).
defaults: [_deepfakebench, _self_]

model: {_target_: Effort, backbone: vit_large_patch14_clip_quickgelu_224.openai, rank: 1}
samples: {size: 224, samples_per_video: 8}

scales:
  smoke:
    model: {backbone: test_vit}
  small:
    model: {backbone: vit_base_patch16_clip_quickgelu_224.openai, lr: 1.0e-3, warmup: 0.033, scheduler: cosine}
