# @package _global_
# What the detectors of docs/detectors.md share.
model: {pretrained: true, weights: null}

samples: {_target_: FrameDataModule, augment: false}
faces: {align: true}
patience: 100  # Their authors never stop early.

scales:
  smoke:
    model: {pretrained: false}
    samples: {size: 32}
  small:  # At most 160 steps, so that the time does not grow with the corpus.
    samples: {size: 112, batch_size: 16, samples_per_video: 128}
    evaluation: {targets: 8}
    trainer: {max_epochs: 1, limit_train_batches: 160}

when:
  small protocol=deepfakebench: {evaluation: {targets: 32}}  # That protocol scores all of its frames.
