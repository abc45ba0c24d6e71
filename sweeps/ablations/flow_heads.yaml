experiment: flow
question: >-
  Does the paper's model (a softmax, on 130 px crops) beat its baseline (a sigmoid, on 300 px crops) on each dataset?
  flow_resolution varies the crop alone.
grid:
  head:
    softmax: {experiment: flow}
    sigmoid: {experiment: flow_binary}

when:
  real:
    grid:
      dataset:
        deepfakes: {data: ffpp, data.methods: [Deepfakes]}
        face2face: {data: ffpp, data.methods: [Face2Face]}
        dfdc: {data: dfdc}
        celebdf: {data: celebdf}
  demo:
    grid:
      dataset:
        jittered: {data.cast: 0, data.methods: [jittered]}
        scrambled: {data.cast: 0, data.methods: [scrambled]}
        other_cast: {data.cast: 1, data.methods: [jittered]}
        shuffled: {data.cast: 2, data.methods: [shuffled]}

published:
  paper: flow
  source: Table 7
  columns: [head, dataset, accuracy]
  rows:
    - [softmax, deepfakes, 0.820]
    - [softmax, face2face, 0.6967]
    - [softmax, celebdf, 0.7424]
    - [softmax, dfdc, 0.6125]
    - [sigmoid, deepfakes, 0.7527]
    - [sigmoid, face2face, 0.6737]
    - [sigmoid, celebdf, 0.500]
    - [sigmoid, dfdc, 0.611]
