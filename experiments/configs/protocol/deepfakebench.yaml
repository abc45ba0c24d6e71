# @package _global_
# How published tables cut faces, choose frames and pool scores. See docs/protocols.md.
faces:
  frames: 32
  select: largest
  align: true
  quality: 95  # It stores PNG, so the crops stay nearer to lossless.

data:
  whole_lists: true

evaluation:
  pooling: mean_probability
