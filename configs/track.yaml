# Follows corners from frame to frame: armrun infer track FOLDER --keep-state
version: 1
name: track
inputs:
  image: {shape: [480, 640, 3], dtype: uint8}
tensors:
  last_frame: {shape: [480, 640], dtype: uint8, state: true}
  last_points: {shape: [200, 3], state: true}

layers:
  - {name: gray, type: color_convert, format: rgb888, to: gray}
  - {name: starts, type: reshape, inputs: [last_points], new_shape: [200, 3]}
  - {name: flow, type: optical_flow, inputs: [last_frame, gray, starts], outputs: [tracks, lost]}
  - {name: harris, type: harris_corners, inputs: [gray], min_distance: 10, max_points: 200,
     outputs: [corners, count]}
  # It starts again from this frame's corners once it follows fewer than half as many.
  - {type: select_v2, inputs: [lost, 0, 2]}
  - {type: sum, axes: [0]}
  - {name: too_few, type: less, b: count}
  - {name: next_points, type: select_v2, inputs: [too_few, corners, tracks]}
  - {type: assign_variable, inputs: [last_points, next_points]}
  - {type: assign_variable, inputs: [last_frame, gray]}
outputs: [tracks, lost, starts, corners, count]
