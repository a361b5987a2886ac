# MobileNet v2 (Sandler et al., 2018) at width 1.0, with seeded weights.
version: 1
name: mobilenet_v2
inputs:
  image: {shape: [-1, 224, 224, 3], dtype: float32}

blocks:
  bottleneck:
    parameters: {hidden: null, filters: null, stride: 1}
    layers:
      - {name: expand, type: conv2d, filters: $hidden, activation: relu6}
      - {name: depthwise, type: depthwise_conv2d, kernel: 3, stride: $stride, activation: relu6}
      - {name: project, type: conv2d, filters: $filters}
  residual:
    parameters: [hidden, filters]
    layers:
      - {name: main, type: bottleneck, hidden: $hidden, filters: $filters}
      - {name: add, type: add, inputs: [input, main]}

layers:
  - {name: stem, type: conv2d, filters: 32, kernel: 3, stride: 2, activation: relu6}
  - {name: depthwise, type: depthwise_conv2d, kernel: 3, activation: relu6}
  - {name: project, type: conv2d, filters: 16}
  - {type: bottleneck, hidden: 96, filters: 24, stride: 2}
  - {type: residual, hidden: 144, filters: 24}
  - {type: bottleneck, hidden: 144, filters: 32, stride: 2}
  - {type: residual, hidden: 192, filters: 32, repeat: 2}
  - {type: bottleneck, hidden: 192, filters: 64, stride: 2}
  - {type: residual, hidden: 384, filters: 64, repeat: 3}
  - {type: bottleneck, hidden: 384, filters: 96}
  - {type: residual, hidden: 576, filters: 96, repeat: 2}
  - {type: bottleneck, hidden: 576, filters: 160, stride: 2}
  - {type: residual, hidden: 960, filters: 160, repeat: 2}
  - {type: bottleneck, hidden: 960, filters: 320}
  - {name: head, type: conv2d, filters: 1280, activation: relu6}
  - {name: pool, type: average_pool2d, size: 7}
  - {name: logits, type: fully_connected, units: 1000}
  - {name: scores, type: softmax}
