"""Scoring a trained model: predictions, metrics, uncertainty and leak checks."""
