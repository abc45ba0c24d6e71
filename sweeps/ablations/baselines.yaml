experiment: dianet
question: Does DIANet beat the single-frame and recurrent baselines of its paper?
grid:
  experiment: [dianet, xception, mesonet, cnn_rnn]

published:
  paper: dianet
  source: Table 3
  needs: {data.name: ffpp, data.methods: [Deepfakes, Face2Face, FaceSwap, NeuralTextures], data.compression: c23}
  columns: [experiment, auc]
  rows:
    - [dianet, 0.988]
