experiment: flow
question: Which ImageNet network classifies flow images best? vgg16_binary is the paper's baseline, with one sigmoid.
grid:
  backbone:
    vgg16: {model.backbone: vgg16.tv_in1k}
    vgg16_binary: {model.backbone: vgg16.tv_in1k, experiment: flow_binary}
    vgg19: {model.backbone: vgg19.tv_in1k}
    resnet50: {model.backbone: resnet50.a1_in1k}
    resnet101: {model.backbone: resnet101.a1_in1k}
    resnet152: {model.backbone: resnet152.a1_in1k}
    inception_v3: {model.backbone: inception_v3.tv_in1k}
    xception: {model.backbone: legacy_xception.tf_in1k}

when:
  ffpp:
    settings: {data.methods: [Deepfakes]}
  smoke:
    adjust:
      - {where: {backbone: [inception_v3]}, set: {samples.size: 80}}  # Its smallest input is 75 px.

published:
  paper: flow
  source: Table 6
  needs: {data.name: ffpp, data.methods: [Deepfakes]}
  columns: [backbone, accuracy, seconds_an_epoch]
  rows:
    - [vgg16, 0.820, 440]
    - [vgg16_binary, 0.7527, 446]
    - [vgg19, 0.801, 698]
    - [resnet50, 0.6064, 77]
    - [resnet101, 0.6589, 1207]
    - [resnet152, 0.6579, 1994]
    - [inception_v3, 0.621, 800]
    - [xception, 0.520, 633]
