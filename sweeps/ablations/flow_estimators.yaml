experiment: flow
question: Does the flow estimator matter? PWC-Net and RAFT need their weights; grid.estimator=[dis,raft] leaves one out.
grid:
  samples.estimator: [dis, pwcnet, raft]

when:
  ffpp:
    settings: {data.methods: [Deepfakes]}

published:
  paper: flow
  source: Table 6
  needs: {data.name: ffpp, data.methods: [Deepfakes]}
  columns: [estimator, accuracy]
  rows:
    - [pwcnet, 0.820]
