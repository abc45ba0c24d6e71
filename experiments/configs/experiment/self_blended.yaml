# @package _global_
# SBI without sharpness-aware minimisation, at half the cost a step.
defaults: [sbi, _self_]

model: {rho: 0.0}
