# ResNet-18 (He et al., 2015), with seeded weights. Batch normalisation is taken as folded in.
version: 1
name: resnet18
inputs:
  image: {shape: [-1, 224, 224, 3], dtype: float32}

blocks:
  residual:
    parameters: [filters]
    layers:
      - {name: first, type: conv2d, filters: $filters, kernel: 3, activation: relu}
      - {name: second, type: conv2d, filters: $filters, kernel: 3}
      - {name: add, type: add, inputs: [input, second], activation: relu}
  reduction:
    parameters: [filters]
    layers:
      - {name: shortcut, type: conv2d, filters: $filters, stride: 2}
      - {name: first, type: conv2d, inputs: [input], filters: $filters, kernel: 3, stride: 2,
         activation: relu}
      - {name: second, type: conv2d, filters: $filters, kernel: 3}
      - {name: add, type: add, inputs: [shortcut, second], activation: relu}

layers:
  - {name: stem, type: conv2d, filters: 64, kernel: 7, stride: 2, activation: relu}
  - {name: shrink, type: max_pool2d, size: 3, stride: 2, padding: same}
  - {type: residual, filters: 64, repeat: 2}
  - {type: reduction, filters: 128}
  - {type: residual, filters: 128}
  - {type: reduction, filters: 256}
  - {type: residual, filters: 256}
  - {type: reduction, filters: 512}
  - {type: residual, filters: 512}
  - {name: pool, type: average_pool2d, size: 7}
  - {name: logits, type: fully_connected, units: 1000}
