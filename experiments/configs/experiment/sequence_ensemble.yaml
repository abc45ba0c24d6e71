# @package _global_
# The mean logit of a 3D CNN and a CNN-LSTM.
defaults: [cnn_lstm, _self_]

model:
  _target_: models.sequence.SequenceEnsemble
  width: 16
  weight_decay: 1.0e-4
  lstm_weight_decay: 5.0e-4
