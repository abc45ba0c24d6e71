# @package _global_
# DeeperForensics-1.0. Its real videos are those of FaceForensics++.
data:
  _target_: datamodules.corpora.deeperforensics.DeeperForensics
  root: null
  split: official
  split_seed: 0
  methods: [end_to_end]
  originals: null  # the root of FaceForensics++, unless it lies under this root
  lists: own  # or ffpp
