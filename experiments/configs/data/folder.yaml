# @package _global_
# Videos in real/ and fake/.
data:
  _target_: datamodules.corpora.folder.Folder
  root: null
  split: official
  split_seed: 0
