# @package _global_
# A frozen VGG-19 on whole frames, with its second dense layer replaced by one of 1024.
defaults: [frame_xception, _self_]

model: {backbone: vgg19.tv_in1k, without_last_dense: true}
samples: {size: 224}
