# @package _global_
# The face crops that a JSON index of DeepfakeBench or DF40 lists.
data:
  _target_: datamodules.corpora.deepfakebench.DeepfakeBench
  root: null
  split: official
  split_seed: 0
  file: null
  compression: c23
