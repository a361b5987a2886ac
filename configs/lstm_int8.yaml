# lstm.yaml in int8, with 16-bit cells.
version: 1
name: lstm_int8
inputs:
  frames: {shape: [1, 100, 80], dtype: float32}
layers:
  - {type: model, path: lstm.yaml}
quantize: int8
