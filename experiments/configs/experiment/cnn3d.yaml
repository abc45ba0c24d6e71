# @package _global_
defaults: [_sequences, _self_]

model:
  _target_: models.sequence.CNN3D
  width: 16
  weight_decay: 1.0e-4

samples: {batch_size: 64}

scales:
  smoke:
    model: {width: 2}
