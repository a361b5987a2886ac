# Marks the edges in a picture of any size.
version: 1
name: edges
inputs:
  image: {shape: [480, 640, 3], dynamic: [0, 1], dtype: uint8}

layers:
  - {name: gray, type: color_convert, format: rgb888, to: gray}
  - {name: smooth, type: gaussian_filter, size: 5}
  - {name: gradients, type: sobel, outputs: [dx, dy]}
  - {name: strength, type: magnitude, inputs: [dx, dy]}
  - {name: edges, type: threshold, threshold: 80}
