# @package _global_
# Detect on every frame, and store finer crops. A recipe adds its own paper's choices under `when`.
faces:
  every: 1
  follow_every: 1
  quality: 95
