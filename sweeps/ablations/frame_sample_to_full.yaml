experiment: model_b
question: >-
  Does a model trained on the DFDC sample hold up on the full dataset? The test leaves out the sample's videos,
  and every video that shares a source with them.
settings:
  test.full.split: unseen
grid:
  experiment: [model_b]

when:
  real:
    settings: {data: dfdc, data.with_original: true, test.full: dfdc}
  demo:
    settings: {test.full.people: 160}
  demo smoke:
    settings: {test.full.people: 16}

published:
  paper: full_frame
  source: Tables 4 and 5
  needs: {data.name: dfdc, data.with_original: true, test.full.name: dfdc}
  columns: [test_set, accuracy, f1_real]
  rows:
    - [dfdc, 0.9696, 0.973]
    - [full, 0.3756, 0.268]
