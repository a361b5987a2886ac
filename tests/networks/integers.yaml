# Quantization that is spelled out.
inputs:
  x: {shape: [2, 6, 6, 2], dtype: int8, scale: 0.02, zero_point: -5}
tensors:
  mixer: {values: [[[[3, -7]]], [[[1, 20]]]], dtype: int8, scale: [0.1, 0.05]}
layers:
  - {type: conv2d, weights: mixer, bias: [30, -70], scale: 0.03, zero_point: 4}
  - {type: conv2d, filters: 3, kernel: 3, bias: null, activation: relu, scale: 0.02,
     zero_point: -128}
  - {type: max_pool2d, size: 2, stride: 2}
  - {type: reshape, shape: [2, -1]}
  - {type: softmax}
  - {name: scores, type: dequantize}
