experiment: dianet
question: >-
  How sensitive is one trained model to the reference interval used when scoring? All cells share one model per seed,
  trained on random intervals from 1 to 30. To find the best interval to train with, set ablation.retrain=true.
settings:
  samples.interval: [1, 30]
  evaluation.reach: 30  # Every cell's pairs start at the same frames.
grid:
  evaluation.interval: {from: 1, to: 30}
reference: {interval: 10}  # The paper finds 5 to 15 best, but prints no numbers for them.

when:
  demo small:
    settings: {trainer.max_epochs: 3}  # The demo's validation AUC levels off by then.
  retrain:
    question: >-
      Which reference interval is the best to train with? Each cell is a model of its own, trained and scored at that
      interval.
    grid:
      evaluation.interval: null
      samples.interval: {from: 1, to: 30}
