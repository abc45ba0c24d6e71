# @package _global_
# Detect on keyframes, and track in between.
