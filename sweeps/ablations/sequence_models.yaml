experiment: cnn3d
question: Does a 3D CNN or a CNN-LSTM classify a face sequence better, and does their ensemble beat both?
grid:
  experiment: [cnn3d, cnn_lstm, sequence_ensemble]

published:
  paper: sequence
  source: the authors' project page
  needs: {data.name: dfdc}
  columns: [experiment, accuracy]
  rows:
    - [cnn3d, 0.86]
    - [cnn_lstm, 0.82]
    - [sequence_ensemble, 0.87]
