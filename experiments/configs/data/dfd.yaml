# @package _global_
# DeepFakeDetection, as a test set.
data:
  _target_: datamodules.corpora.dfd.DeepFakeDetection
  root: null
  split: official
  split_seed: 0
  compression: c23
