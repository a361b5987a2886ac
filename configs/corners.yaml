# Finds the strongest corners in a picture of any size.
version: 1
name: corners
inputs:
  image: {shape: [480, 640, 3], dynamic: [0, 1], dtype: uint8}

layers:
  - {name: gray, type: color_convert, format: rgb888, to: gray}
  - {name: harris, type: harris_corners, min_distance: 8, max_points: 500, outputs: [corners, count]}
