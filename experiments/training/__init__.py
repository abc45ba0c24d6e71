"""Fitting one model: the Trainer, its callbacks, and logging to W&B."""
