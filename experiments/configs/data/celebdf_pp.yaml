# @package _global_
# Celeb-DF++: the real videos of Celeb-DF v2, and fakes by 22 methods.
data:
  _target_: datamodules.corpora.celebdf.CelebDFPlusPlus
  root: null
  split: official
  split_seed: 0
  methods: [all]
