experiment: dianet_plus
question: >-
  Does a model find fakes of a method that it never saw? Each cell trains and validates on the other methods, and the
  test set left_out has the fakes of that method. Set experiment= for another recipe.

when:
  real:
    settings: {data: ffpp}
    grid:
      method:
        Deepfakes:
          data.methods: [Face2Face, FaceSwap, NeuralTextures]
          test.left_out.methods: [Deepfakes]
        Face2Face:
          data.methods: [Deepfakes, FaceSwap, NeuralTextures]
          test.left_out.methods: [Face2Face]
        FaceSwap:
          data.methods: [Deepfakes, Face2Face, NeuralTextures]
          test.left_out.methods: [FaceSwap]
        NeuralTextures:
          data.methods: [Deepfakes, Face2Face, FaceSwap]
          test.left_out.methods: [NeuralTextures]
  demo:
    grid:
      method:
        shuffled:
          data.methods: [jittered, scrambled, alternating]
          test.left_out.methods: [shuffled]
        jittered:
          data.methods: [shuffled, scrambled, alternating]
          test.left_out.methods: [jittered]
        scrambled:
          data.methods: [shuffled, jittered, alternating]
          test.left_out.methods: [scrambled]
        alternating:
          data.methods: [shuffled, jittered, scrambled]
          test.left_out.methods: [alternating]
