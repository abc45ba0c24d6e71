# @package _global_
# A plain ResNet on face crops, all of it trained: the yardstick for the recipes beyond the papers.
defaults: [xception, _self_]

model: {backbone: resnet50.a1_in1k}
samples: {size: 224}

scales:
  small:
    model: {backbone: resnet18.a1_in1k}
    samples: {size: 112}
    trainer: {max_epochs: 12}
