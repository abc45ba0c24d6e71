experiment: dianet_plus
question: How much does each idea of DIANet+ help on a dataset that the model never saw? Each cell leaves one out.
grid:
  step:
    all_ideas: {evaluation.interval: null}  # This cell and the next share one training.
    no_time: {evaluation.interval: 0}
    no_self_blends: {samples.self_blend: 0.0}
    no_swap_blends: {samples.blend_styles: [sbi]}
    no_degradations: {samples.degrade: false}
    no_framing: {samples.transform: {_target_: GenDTransform}}
    no_gend_losses: {model.loss_weights: {uniformity: 0.0, alignment: 0.0}}
    no_alignment: {faces.align: false}

when:
  real:
    settings: {data: ffpp, test.celebdf: celebdf}
  demo:
    settings: {test.other_cast.cast: 1, test.other_cast.methods: [alternating]}
