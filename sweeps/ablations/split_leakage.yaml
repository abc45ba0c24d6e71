experiment: model_b
question: >-
  How much does the paper's split by frame inflate its result? The LEAKY cell trains, validates and tests on frames of
  the same videos. The other holds out whole groups, as everything else here does.
grid:
  split:
    by_group: {}
    by_frame_LEAKY: {data.split: frames}

when:
  dfdc:
    settings: {data.with_original: true}

published:
  paper: full_frame
  source: Table 4
  needs: {data.name: dfdc, data.with_original: true}
  columns: [split, accuracy, auc, f1_real]
  rows:
    - [by_frame_LEAKY, 0.9696, 0.984, 0.973]
