# @package _global_
defaults: [_sequences, _self_]

model:
  _target_: models.sequence.CNNLSTM
  width: 8
  hidden: 1024
  layers: 4
  weight_decay: 5.0e-4

scales:
  smoke:
    model: {width: 2, hidden: 16, layers: 2}
  small:
    model: {hidden: 128, layers: 1}
