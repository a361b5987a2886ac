# gemmlowp's output stage: int32 sums to uint8, as clamp((sum + bias) * 0.75 / 2 + 10).
version: 1
name: output_stage
inputs:
  sums: {shape: [-1, 56, 56, 16], dtype: int32}

layers:
  - {name: bytes, type: output_stage, multiplier: 1610612736, shift: 1, offset: 10, min: 0, max: 250,
     bias: [3, -7, 120, 45, -30, 260, 0, 18, 400, -2, 77, 512, 9, 150, -64, 333]}
