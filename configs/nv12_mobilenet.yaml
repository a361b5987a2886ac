# A 1080p NV12 camera frame through MobileNet v2. Put a trained model's file at `path`.
version: 1
name: nv12_mobilenet
inputs:
  y: {shape: [1080, 1920], dtype: uint8}
  uv: {shape: [540, 960, 2], dtype: uint8}

layers:
  - {name: rgb, type: color_convert, inputs: [y, uv], format: nv12, standard: bt709}
  - {name: square, type: crop, size: 1080}
  - {name: small, type: scale, size: 224}
  - {name: real, type: convert_depth, dtype: float32}
  - {name: centred, type: sub, b: 127.5}
  - {name: normalised, type: mul, b: 0.007843137}
  - {name: mobilenet, type: model, path: mobilenet_v2_int8}
