description: A RetinaNet small enough to train on a CPU
base: retinanet
image:
  size: [192, 256]
anchors:
  strides: [8, 16, 32]
  size_factor: 2
  ratios: [1]
