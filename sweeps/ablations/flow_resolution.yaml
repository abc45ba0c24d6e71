experiment: flow
question: At what size should flow be estimated? The paper credits part of its gain to 130 px crops in place of 300.
grid:
  samples.crop: [130, 64, 224, 300]

when:
  ffpp:
    settings: {data.methods: [Deepfakes]}
  small:
    grid: {samples.crop: [64, 32, 96, 128]}
  smoke:
    grid: {samples.crop: [32, 16, 48, 64]}

published:
  paper: flow
  source: Table 6
  needs: {data.name: ffpp, data.methods: [Deepfakes]}
  columns: [crop, accuracy]
  rows:
    - [130, 0.820]
