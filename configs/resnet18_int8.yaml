# resnet18.yaml in int8, with a scale for each channel of the weights.
version: 1
name: resnet18_int8
inputs:
  image: {shape: [-1, 224, 224, 3], dtype: float32}
layers:
  - {type: model, path: resnet18.yaml}
quantize: int8
