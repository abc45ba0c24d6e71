experiment: dianet
question: Which paper's best system wins on the same videos and the same split?
grid:
  experiment: [dianet, flow, model_b, sequence_ensemble]

when:
  demo:
    settings: {data.methods: [shuffled, jittered]}  # A flow model can detect only the jittered fakes.
