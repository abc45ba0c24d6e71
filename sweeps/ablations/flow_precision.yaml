experiment: flow
question: >-
  What does the TPU recipe (Adamax, bfloat16) cost in accuracy and save in time, compared with the GPU recipe (Adam,
  float32)? Both run on the accelerator that you give.
grid:
  backbone:
    vgg16: {model.backbone: vgg16.tv_in1k}
    vgg19: {model.backbone: vgg19.tv_in1k}
    inception_v3: {model.backbone: inception_v3.tv_in1k}
    xception: {model.backbone: legacy_xception.tf_in1k}
    resnetv2_50: {model.backbone: resnetv2_50.a1h_in1k}
    resnetv2_101: {model.backbone: resnetv2_101.a1h_in1k}
    resnetv2_152x2: {model.backbone: resnetv2_152x2_bit.goog_in21k_ft_in1k}  # timm has no weights at the paper's width.
  recipe:
    gpu: {experiment: flow, trainer.precision: 32-true}
    tpu: {experiment: flow_tpu}
timed: true

when:
  ffpp:
    settings: {data.methods: [Deepfakes]}
  smoke:
    adjust:
      - {where: {backbone: [inception_v3]}, set: {samples.size: 80}}  # Its smallest input is 75 px.

published:
  paper: flow
  source: Tables 6 and 9
  needs: {data.name: ffpp, data.methods: [Deepfakes]}
  columns: [backbone, recipe, accuracy, seconds_an_epoch]
  rows:
    - [vgg16, gpu, 0.820, 440]
    - [vgg19, gpu, 0.801, 698]
    - [inception_v3, gpu, 0.621, 800]
    - [xception, gpu, 0.520, 633]
    - [vgg16, tpu, 0.7134, 52]
    - [vgg19, tpu, 0.6356, 57]
    - [inception_v3, tpu, 0.5872, 72]
    - [xception, tpu, 0.5210, 70]
    - [resnetv2_50, tpu, 0.6837, 55]
    - [resnetv2_101, tpu, 0.6927, 85]
    - [resnetv2_152x2, tpu, 0.7050, 110]
