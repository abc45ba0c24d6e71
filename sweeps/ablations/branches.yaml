experiment: dianet
question: How much does each of DIANet's two branches add? With neither, the target frame is classified alone.
grid:
  model.gcb: [false, true]
  model.lab: [false, true]
reference: {gcb: false, lab: false}

published:
  paper: dianet
  source: section 4.2 (the mean over the four methods; the paper does not name the compression)
  needs: {data.name: ffpp, data.methods: [Deepfakes, Face2Face, FaceSwap, NeuralTextures]}
  columns: [gcb, lab, auc]
  rows:
    - [false, false, 0.9340]
    - [true, false, 0.9389]
