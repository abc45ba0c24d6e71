# @package _global_
# Videos listed in a CSV file.
data:
  _target_: datamodules.corpora.manifest.Manifest
  root: null
  split: official
  split_seed: 0
  file: null
  fake_label: null
  columns: {path: path, label: label, group: group, method: method, split: split}
