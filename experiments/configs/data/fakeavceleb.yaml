# @package _global_
# FakeAVCeleb. Videos whose audio alone is fake count as real.
data:
  _target_: datamodules.corpora.fakeavceleb.FakeAVCeleb
  root: null
  split: official
  split_seed: 0
