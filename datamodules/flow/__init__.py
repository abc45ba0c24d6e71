"""Optical flow: estimating it, and drawing it."""
