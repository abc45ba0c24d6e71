experiment: dianet
question: Does a model trained at one video quality hold up at another?

when:
  real:
    settings:
      data: ffpp
      test.c23.compression: c23
      test.c40.compression: c40
    grid:
      data.compression: [c23, c40]
  demo:
    settings:
      test.high.quality: high
      test.low.quality: low
    grid:
      data.quality: [high, low]

published:
  paper: dianet
  source: Table 3
  needs: {data.name: ffpp, data.methods: [Deepfakes, Face2Face, FaceSwap, NeuralTextures]}
  columns: [compression, test_set, auc]
  rows:
    - [c23, c23, 0.988]
    - [c40, c40, 0.945]
