# The small DS-CNN of "Hello Edge" (Zhang et al., 2017), with seeded weights.
# It takes 49 frames of 10 cepstral coefficients, and scores 12 words.
version: 1
name: keyword_spotter
inputs:
  features: {shape: [-1, 49, 10, 1], dtype: float32}

blocks:
  separable:
    layers:
      - {name: depthwise, type: depthwise_conv2d, kernel: 3, activation: relu}
      - {name: pointwise, type: conv2d, filters: 64, activation: relu}

layers:
  - {name: stem, type: conv2d, filters: 64, kernel: [10, 4], stride: 2, activation: relu}
  - {name: separable, type: separable, repeat: 4}
  - {name: pool, type: average_pool2d, size: [25, 5]}
  - {name: logits, type: fully_connected, units: 12}
  - {name: scores, type: softmax}
