"""Ablations, and the Optuna study that runs their trials."""
