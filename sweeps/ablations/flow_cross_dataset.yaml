experiment: flow
question: Does a flow model trained on one dataset detect the fakes of another? Each of four trainings is tested on all four.

when:
  real:
    settings:
      test.deepfakes: ffpp
      test.deepfakes.methods: [Deepfakes]
      test.face2face: ffpp
      test.face2face.methods: [Face2Face]
      test.dfdc: dfdc
      test.celebdf: celebdf
    grid:
      trained_on:
        deepfakes: {data: ffpp, data.methods: [Deepfakes]}
        face2face: {data: ffpp, data.methods: [Face2Face]}
        dfdc: {data: dfdc}
        celebdf: {data: celebdf}
  demo:
    settings:
      test.jittered.cast: 0
      test.jittered.methods: [jittered]
      test.scrambled.cast: 0
      test.scrambled.methods: [scrambled]
      test.other_cast.cast: 1
      test.other_cast.methods: [jittered]
      test.shuffled.cast: 2
      test.shuffled.methods: [shuffled]
    grid:
      trained_on:
        jittered: {data.cast: 0, data.methods: [jittered]}
        scrambled: {data.cast: 0, data.methods: [scrambled]}
        other_cast: {data.cast: 1, data.methods: [jittered]}
        shuffled: {data.cast: 2, data.methods: [shuffled]}

published:
  paper: flow
  source: Table 8
  columns: [trained_on, test_set, auc, accuracy]
  rows:
    - [deepfakes, deepfakes, 0.878556, 0.81995]
    - [deepfakes, face2face, 0.710618, 0.6478]
    - [deepfakes, dfdc, 0.521114, 0.5184]
    - [deepfakes, celebdf, 0.528509, 0.5241]
    - [face2face, deepfakes, 0.766970, 0.6913]
    - [face2face, face2face, 0.764427, 0.69675]
    - [face2face, dfdc, 0.480113, 0.4859]
    - [face2face, celebdf, 0.531422, 0.52645]
    - [dfdc, deepfakes, 0.519190, 0.5142]
    - [dfdc, face2face, 0.476737, 0.48485]
    - [dfdc, dfdc, 0.650156, 0.61225]
    - [dfdc, celebdf, 0.476790, 0.4792]
    - [celebdf, deepfakes, 0.529061, 0.525]
    - [celebdf, face2face, 0.529152, 0.5185]
    - [celebdf, dfdc, 0.464086, 0.4742]
    - [celebdf, celebdf, 0.806833, 0.74245]
