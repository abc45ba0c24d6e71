experiment: model_b
question: How much resolution does a full-frame model need? Sizes are height by width, and shrink with the scale.
grid:
  experiment: [model_b, model_a, model_c]

when:
  dfdc:
    settings: {data.with_original: true}
  paper:
    settings: {samples.batch_size: 32}
    grid:
      size:
        1080x1920: {samples.size: [1080, 1920]}
        540x960: {samples.size: [540, 960]}
        270x480: {samples.size: [270, 480]}
        135x240: {samples.size: [135, 240]}
        224x224: {samples.size: 224}
        299x299: {samples.size: 299}
    adjust:
      - {where: {size: [1080x1920, 540x960]}, set: {samples.batch_size: 8}}
      - {where: {size: [1080x1920, 540x960], experiment: [model_c]}, set: {samples.batch_size: 4}}
  small:
    grid:
      size:
        108x192: {samples.size: [108, 192]}
        72x128: {samples.size: [72, 128]}
        54x96: {samples.size: [54, 96]}
        36x64: {samples.size: [36, 64]}
        48x48: {samples.size: 48}
        64x64: {samples.size: 64}
  smoke:
    grid:
      size:
        54x96: {samples.size: [54, 96]}
        45x80: {samples.size: [45, 80]}
        36x64: {samples.size: [36, 64]}
        27x48: {samples.size: [27, 48]}
        32x32: {samples.size: 32}
        48x48: {samples.size: 48}

published:
  paper: full_frame
  source: Tables 4 and A1
  needs: {data.name: dfdc, data.with_original: true}
  columns: [experiment, size, accuracy, auc, f1_real]
  rows:
    - [model_a, 1080x1920, 0.9525, 0.970, 0.959]
    - [model_a, 540x960, 0.8464, 0.925, 0.873]
    - [model_a, 270x480, 0.7815, 0.861, 0.813]
    - [model_a, 135x240, 0.7650, 0.868, 0.817]
    - [model_a, 224x224, 0.6452, 0.774, 0.753]
    - [model_a, 299x299, 0.5703, 0.500, 0.726]
    - [model_b, 1080x1920, 0.9696, 0.984, 0.973]
    - [model_b, 540x960, 0.8883, 0.941, 0.904]
    - [model_b, 270x480, 0.7302, 0.823, 0.790]
    - [model_b, 135x240, 0.6871, 0.791, 0.761]
    - [model_b, 224x224, 0.7124, 0.794, 0.767]
    - [model_b, 299x299, 0.6986, 0.804, 0.771]
    - [model_c, 1080x1920, 0.9157, 0.974, 0.924]
    - [model_c, 540x960, 0.8851, 0.963, 0.902]
    - [model_c, 270x480, 0.8651, 0.948, 0.884]
    - [model_c, 135x240, 0.8240, 0.929, 0.853]
    - [model_c, 224x224, 0.8280, 0.924, 0.855]
    - [model_c, 299x299, 0.8718, 0.950, 0.889]
