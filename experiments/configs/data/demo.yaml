# @package _global_
# Drawn by the program. Synthetic: it tells nothing about real deepfakes.
data:
  _target_: datamodules.corpora.demo.Demo
  root: null
  split: official
  split_seed: 0
  methods: [shuffled]  # any of shuffled, jittered, scrambled and alternating
  cast: 0
  quality: high
  people: 80
  frames: 120

scale: small

# The drawn faces are smaller than this.
faces:
  size: 128

scales:
  smoke:
    data: {people: 8, frames: 64}
