# Two LSTM layers over 100 frames of 80 features, with seeded weights.
# Their states carry over from one run to the next.
version: 1
name: lstm
inputs:
  frames: {shape: [1, 100, 80], dtype: float32}

layers:
  - {name: first, type: unidirectional_sequence_lstm, units: 256}
  - {name: second, type: unidirectional_sequence_lstm, units: 256, projection: 128, cifg: true,
     layer_norm: true, cell_clip: 8}
  - {name: logits, type: fully_connected, units: 32, keep_num_dims: true}
