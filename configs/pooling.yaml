# Compute Library's pooling, with options that TFLite lacks.
version: 1
name: pooling
inputs:
  image: {shape: [-1, 112, 112, 64], dtype: float32}
  planes: {shape: [-1, 32, 57, 57], dtype: uint8, scale: 0.02, zero_point: 128}

layers:
  - {name: peaks, type: pooling2d, pool: max, size: 3, stride: 2, rounding: ceil}
  - {name: energy, type: pooling2d, pool: l2, size: 2, stride: 2}
  - {name: means, type: pooling2d, pool: average, size: global}
  - {name: smooth, type: pooling2d, inputs: [planes], pool: average, size: [3, 2], stride: [2, 1],
     padding: [1, 1, 0, 1], rounding: ceil, exclude_padding: true, layout: nchw,
     scale: 0.01, zero_point: 100}
outputs: [means, smooth]
