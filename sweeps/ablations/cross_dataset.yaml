experiment: dianet
question: How much of a model's result carries over to a dataset that it never saw? The paper compares with Xception.
grid:
  experiment: [dianet, xception]

when:
  real:
    settings: {data: ffpp, test.celebdf: celebdf}
  demo:
    settings: {test.other_cast.cast: 1, test.other_cast.methods: [alternating]}

published:
  paper: dianet
  source: Tables 3 and 5
  needs:
    data.name: ffpp
    data.methods: [Deepfakes, Face2Face, FaceSwap, NeuralTextures]
    data.compression: c23
    test.celebdf.name: celebdf
  columns: [experiment, test_set, auc]
  rows:
    - [dianet, ffpp, 0.988]
    - [dianet, celebdf, 0.704]
