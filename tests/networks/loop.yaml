# Control flow: doubles x three times. And a second entry point.
inputs:
  x: {shape: [4]}
graphs:
  unfinished:
    inputs:
      count: {shape: [], dtype: int32}
      value: {shape: [4]}
    layers:
      - {type: less, inputs: [count, 3]}
  turn:
    inputs:
      count: {shape: [], dtype: int32}
      value: {shape: [4]}
    layers:
      - {name: next, type: add, inputs: [count, 1]}
      - {name: doubled, type: add, inputs: [value, value]}
    outputs: [next, doubled]
  negate:
    inputs:
      a: {shape: [2]}
    layers:
      - {name: b, type: neg}
layers:
  - {type: while, inputs: [0, x], condition: unfinished, body: turn, outputs: [turns, y]}
outputs: [y]
signatures:
  double: {inputs: {value: x}}
  negate: {graph: negate}
