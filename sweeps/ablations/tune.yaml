experiment: dianet
question: >-
  Which learning rate and architecture give the best validation video AUC? Optuna's TPE chooses each trial, and
  prunes one that falls below the median of the earlier trials. Choose by the validation column only.
search:
  model.lr: {low: 1.0e-5, high: 1.0e-2, log: true}
  model.width: [128, 256, 512]
  model.gcb: [false, true]
  model.lab: [false, true]
  model.dropout: [0.1, 0.3, 0.5]

when:
  small:
    search: {model.width: [32, 64, 128]}
  smoke:
    search: {model.width: [8, 16, 32]}
