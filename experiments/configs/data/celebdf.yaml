# @package _global_
# Celeb-DF v1 or v2.
data:
  _target_: datamodules.corpora.celebdf.CelebDF
  root: null
  split: official
  split_seed: 0
