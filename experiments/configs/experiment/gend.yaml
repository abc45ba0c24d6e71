# @package _global_
# GenD (Yermakov et al. 2025).
defaults: [_published, _self_]

model:
  _target_: GenD
  backbone: vit_large_patch14_clip_quickgelu_224.openai
  tuning: layernorm
  loss_weights: {uniformity: 0.5, alignment: 0.1}
  optimizer: adamw
  lr: 3.0e-4
  weight_decay: 0.0
  warmup: 0.033
  scheduler: {_target_: CosineRestarts, cycles: 3}

samples: {size: 224, batch_size: 128, source_paired: true, transform: {_target_: GenDTransform}}
trainer: {max_epochs: 30}

scales:
  smoke:
    model: {backbone: test_vit}
  small:
    model:
      backbone: vit_base_patch16_clip_quickgelu_224.openai
      lr: 2.0e-3
      lr_scales: {head: 15}  # On features of length 1, the head must grow large in few steps.
      scheduler: cosine
