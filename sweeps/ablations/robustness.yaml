experiment: dianet
question: >-
  How does one trained model hold up as test videos are degraded? Videos are degraded before face detection, so
  some may get no score. Set samples.degrade=true to train on degraded samples too.
grid:
  evaluation.degradation: [h264, jpeg, downscale, blur, noise, contrast, saturation, blocks, dropped_frames]
  evaluation.level: {from: 1, to: 5}
also:
  - {evaluation.degradation: none, evaluation.level: 0}
