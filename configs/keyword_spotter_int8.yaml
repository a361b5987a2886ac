# keyword_spotter.yaml in int8, with a scale for each channel of the weights.
version: 1
name: keyword_spotter_int8
inputs:
  features: {shape: [-1, 49, 10, 1], dtype: float32}
layers:
  - {type: model, path: keyword_spotter.yaml}
quantize: int8
