experiment: model_b
question: Does a small CNN on full-size frames beat frozen ImageNet networks on shrunken ones?
grid:
  experiment: [model_b, frame_vgg19, frame_inception_resnet_v2, frame_xception]

when:
  dfdc:
    settings: {data.with_original: true}

published:
  paper: full_frame
  source: Table 4
  needs: {data.name: dfdc, data.with_original: true}
  columns: [experiment, accuracy, auc, f1_real]
  rows:
    - [model_b, 0.9696, 0.984, 0.973]
    - [frame_vgg19, 0.6795, 0.773, 0.751]
    - [frame_inception_resnet_v2, 0.7441, 0.854, 0.798]
    - [frame_xception, 0.9012, 0.967, 0.916]
