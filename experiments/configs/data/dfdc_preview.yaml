# @package _global_
# The DFDC preview dataset.
data:
  _target_: datamodules.corpora.dfdc_preview.DFDCPreview
  root: null
  split: official
  split_seed: 0
