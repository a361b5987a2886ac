# Blocks, repeats, branches, and several inputs and outputs.
version: 1
name: blocks
seed: 3
inputs:
  image: {shape: [-1, 12, 10, 3], dtype: float32}
  shift: {shape: [1, 8]}
blocks:
  residual:
    parameters: {filters: null, kernel: 3}
    layers:
      - {type: depthwise_conv2d, kernel: $kernel, activation: relu6}
      - {type: conv2d, filters: $filters}
      - {type: add, inputs: [input, previous]}
layers:
  - {name: stem, type: conv2d, filters: 8, kernel: [3, 2], stride: 2, activation: relu}
  - {name: body, type: residual, filters: 8, repeat: 2}
  - {type: split, axis: 3, num_splits: 2, outputs: [left, right]}
  - {name: gate, type: logistic, inputs: [left]}
  - {name: doubled, type: mul, inputs: [right, 2]}
  - {type: concatenation, inputs: [gate, doubled], axis: -1}
  - {type: pad, paddings: [[0, 0], [1, 0], [0, 1], [0, 0]]}
  - {type: mean, axes: [1, 2]}
  - {name: features, type: sub, inputs: [previous, shift]}
  - {name: logits, type: fully_connected, units: 5}
outputs: [logits, features]
