experiment: flow
question: Do the four fine-tuning variants improve on the plain flow model?
grid:
  experiment: [flow, flow_variant_1, flow_variant_2, flow_variant_3, flow_variant_4]

when:
  ffpp:
    settings: {data.methods: [Deepfakes]}

published:
  paper: flow
  source: Table 10
  needs: {data.name: ffpp, data.methods: [Deepfakes]}
  columns: [experiment, accuracy]
  rows:
    - [flow, 0.820]
    - [flow_variant_1, 0.775]
    - [flow_variant_2, 0.615]
    - [flow_variant_3, 0.760]
    - [flow_variant_4, 0.7545]
