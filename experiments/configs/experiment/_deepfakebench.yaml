# @package _global_
# DeepfakeBench's training settings.
defaults: [_published, _self_]

model: {optimizer: adam, lr: 2.0e-4, weight_decay: 5.0e-4}
samples: {size: 256, transform: {_target_: DeepfakeBenchTransform}}
trainer: {max_epochs: 10}
