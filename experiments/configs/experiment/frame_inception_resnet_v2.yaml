# @package _global_
# A frozen Inception-ResNet-v2 on whole frames, with only a new output.
defaults: [frame_xception, _self_]

model: {backbone: inception_resnet_v2.tf_in1k, hidden: 0}
