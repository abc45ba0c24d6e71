"""The kinds of degradation, and what each of their five levels means."""

LEVELS: dict[str, tuple[float, ...]] = {
    "h264": (26, 31, 36, 41, 46),  # x264's constant rate factor
    "jpeg": (70, 50, 30, 15, 8),  # quality
    "downscale": (1.5, 2, 3, 4, 6),  # times smaller
    "blur": (0.75, 1.5, 2.5, 4, 6),  # the Gaussian's deviation in pixels
    "noise": (4, 8, 14, 22, 32),  # its deviation in 8-bit levels
    "contrast": (0.85, 0.7, 0.55, 0.4, 0.25),  # the share that is left
    "saturation": (0.7, 0.5, 0.3, 0.15, 0),  # the share that is left
    "blocks": (0.01, 0.02, 0.04, 0.08, 0.16),  # the share of each frame under grey squares
    "dropped_frames": (0.1, 0.2, 0.35, 0.5, 0.7),  # the share that is lost
}

Degradation = tuple[str, int]  # a kind, and a level from 1 to 5
