# @package _global_
# WildDeepfake: sequences of face crops.
data:
  _target_: datamodules.corpora.wilddeepfake.WildDeepfake
  root: null
  split: official
  split_seed: 0
