experiment: dianet
question: Does DIANet's result depend on its encoder?
grid:
  model.backbone: [resnet50.a1_in1k, resnet18.a1_in1k, resnet101.a1_in1k, vgg16.tv_in1k, legacy_xception.tf_in1k]
