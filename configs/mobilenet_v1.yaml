# MobileNet v1 (Howard et al., 2017) at width 1.0, with seeded weights.
version: 1
name: mobilenet_v1
inputs:
  image: {shape: [-1, 224, 224, 3], dtype: float32}

blocks:
  separable:
    parameters: {filters: null, stride: 1}
    layers:
      - {name: depthwise, type: depthwise_conv2d, kernel: 3, stride: $stride, activation: relu6}
      - {name: pointwise, type: conv2d, filters: $filters, activation: relu6}

layers:
  - {name: stem, type: conv2d, filters: 32, kernel: 3, stride: 2, activation: relu6}
  - {type: separable, filters: 64}
  - {type: separable, filters: 128, stride: 2}
  - {type: separable, filters: 128}
  - {type: separable, filters: 256, stride: 2}
  - {type: separable, filters: 256}
  - {type: separable, filters: 512, stride: 2}
  - {type: separable, filters: 512, repeat: 5}
  - {type: separable, filters: 1024, stride: 2}
  - {type: separable, filters: 1024}
  - {name: pool, type: average_pool2d, size: 7}
  - {name: logits, type: fully_connected, units: 1000}
  - {name: scores, type: softmax}
