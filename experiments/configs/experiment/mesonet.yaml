# @package _global_
# Meso-4 (Afchar et al. 2018).
defaults: [_faces, _self_]

model:
  _target_: models.mesonet.MesoNet
  dropout: 0.5
  lr: 1.0e-3

samples: {size: 256}
