experiment: dianet
question: Which face regions does LAB need? The paper finds all four best.
grid:
  model.regions:
    - [left_eye, right_eye, nose, mouth]
    - [left_eye, right_eye, nose]
    - [left_eye, right_eye, mouth]
    - [left_eye, nose, mouth]
    - [right_eye, nose, mouth]
    - [left_eye, right_eye]
    - [left_eye, nose]
    - [left_eye, mouth]
    - [right_eye, nose]
    - [right_eye, mouth]
    - [nose, mouth]
    - [left_eye]
    - [right_eye]
    - [nose]
    - [mouth]
