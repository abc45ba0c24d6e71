experiment: model_b
question: Does the shape of the input matter? Each 9:16 size is compared with the square that has as many pixels.

when:
  dfdc:
    settings: {data.with_original: true}
  paper:
    settings: {samples.batch_size: 32}
    grid:
      size:
        135x240: {samples.size: [135, 240]}
        180x180: {samples.size: 180}
        270x480: {samples.size: [270, 480]}
        360x360: {samples.size: 360}
  small:
    grid:
      size:
        36x64: {samples.size: [36, 64]}
        48x48: {samples.size: 48}
        72x128: {samples.size: [72, 128]}
        96x96: {samples.size: 96}
  smoke:
    grid:
      size:
        27x48: {samples.size: [27, 48]}
        36x36: {samples.size: 36}
        36x64: {samples.size: [36, 64]}
        48x48: {samples.size: 48}

published:
  paper: full_frame
  source: Table 4
  needs: {data.name: dfdc, data.with_original: true}
  columns: [size, accuracy, auc, f1_real]
  rows:
    - [135x240, 0.6871, 0.791, 0.761]
    - [270x480, 0.7302, 0.823, 0.790]
