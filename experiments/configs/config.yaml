# What every run starts from. These are applied to it in turn: the corpus, the recipe, the preprocessing, the protocol,
# the part of `scales` that `scale` names, the parts of `when` that hold, and the command line. References to other
# settings are resolved last.
defaults:
  - _self_
  - data: demo
  - experiment: dianet
  - preprocess: fast
  - protocol: frametell

scale: paper
seed: 0
init: null  # a run or a checkpoint file to start from
reuse: true  # copy a finished training with the same identity, if there is one
output: null
cache: null
executor: local

faces:
  detector: mtcnn
  every: 30
  min_face: 0.08
  margin: 1.3
  size: 256
  lossless: false
  # For null, these two have FaceSettings' defaults, or the values of a version 1 store in the cache.
  quality: null
  follow_every: null
  windows: 0
  window_frames: 64
  frames: 0
  select: all
  align: false
  shift: [0.0, 0.0]

face_size_key: size  # the argument of `samples` that says how large the faces must be

prepare:
  workers: null
  device: auto
  check_space: true

samples:
  batch_size: 32
  samples_per_video: 32
  source_paired: false
  self_blend: 0.0
  blend_varies: false
  degrade: false
  workers: null

evaluation:
  targets: 32
  interval: null
  reach: 0
  both_ways: true
  degradation: none
  level: 0
  pooling: tracks
  embeddings: false

# Additional torchmetrics metrics by name, such as mcc: {_target_: torchmetrics.classification.BinaryMatthewsCorrCoef}
metrics: {}

# The logged value that chooses the checkpoint, whether its min or its max is best (needed only where the name does not
# tell), and the validations without a better one before training stops.
monitor: val_video_auc
monitor_mode: null
patience: 10

trainer:
  accelerator: auto
  devices: 1
  precision: auto
  max_epochs: 30

wandb:
  mode: auto
  project: frametell
  entity: null

scales:
  smoke:
    samples: {batch_size: 8, samples_per_video: 4}
    evaluation: {targets: 4}
    trainer: {max_epochs: 1}
  small: {}
  paper: {}
