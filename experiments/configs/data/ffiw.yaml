# @package _global_
# FFIW10K. Its val/ folders are the test split, as in papers.
data:
  _target_: datamodules.corpora.ffiw.FFIW
  root: null
  split: official
  split_seed: 0
