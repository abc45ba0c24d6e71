"""Decoding video files into upright pictures."""
