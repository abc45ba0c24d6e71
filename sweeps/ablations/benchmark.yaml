experiment: gend
question: >-
  How do the standard detectors compare when they are trained on FaceForensics++ and tested on other datasets? Each
  dataset that has a root, such as celebdf.root=DIR, is a test set.
settings: {protocol: deepfakebench}
test_on_roots: true
grid:
  experiment: [xception, efficientnet_b4, spsl, f3net, sbi, effort, gend, dianet_plus]

when:
  real:
    settings: {data: ffpp}

published:
  paper: benchmark
  source: as listed in docs/detectors.md
  needs:
    protocol: deepfakebench
    data.name: ffpp
    data.methods: [Deepfakes, Face2Face, FaceSwap, NeuralTextures]
    data.compression: c23
  columns: [experiment, test_set, frame_auc, auc]  # `auc` is of videos.
  rows:
    - [xception, ffpp, 0.9637, null]
    - [xception, celebdf, 0.7365, null]
    - [xception, dfd, 0.8163, null]
    - [xception, dfdc, 0.7077, null]
    - [xception, dfdc_preview, 0.7374, null]
    - [efficientnet_b4, ffpp, 0.9567, null]
    - [efficientnet_b4, celebdf, 0.7487, null]
    - [efficientnet_b4, dfd, 0.8148, null]
    - [efficientnet_b4, dfdc, 0.6955, null]
    - [efficientnet_b4, dfdc_preview, 0.7283, null]
    - [spsl, ffpp, 0.9610, null]
    - [spsl, celebdf, 0.7650, null]
    - [spsl, dfd, 0.8122, null]
    - [spsl, dfdc, 0.7040, null]
    - [spsl, dfdc_preview, 0.7408, null]
    - [f3net, ffpp, 0.9635, null]
    - [f3net, celebdf, 0.7352, null]
    - [f3net, dfd, 0.7975, null]
    - [f3net, dfdc, 0.7021, null]
    - [f3net, dfdc_preview, 0.7354, null]
    - [sbi, celebdf, null, 0.9287]
    - [sbi, dfd, null, 0.9816]
    - [sbi, dfdc, null, 0.7196]
    - [sbi, dfdc_preview, null, 0.8551]
    - [sbi, ffiw, null, 0.8322]
    - [effort, celebdf, null, 0.956]
    - [effort, dfd, null, 0.965]
    - [effort, dfdc, null, 0.843]
    - [gend, celebdf, null, 0.960]
    - [gend, dfd, null, 0.970]
    - [gend, dfdc, null, 0.871]
