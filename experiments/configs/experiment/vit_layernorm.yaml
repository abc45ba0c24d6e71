# @package _global_
# GenD with cross-entropy alone.
defaults: [gend, _self_]

model: {loss_weights: {uniformity: 0.0, alignment: 0.0}}
