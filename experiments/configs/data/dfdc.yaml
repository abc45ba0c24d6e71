# @package _global_
# DFDC: any of its parts, its sample, and its validation and test sets.
data:
  _target_: datamodules.corpora.dfdc.DFDC
  root: null
  split: official
  split_seed: 0
  with_original: false
