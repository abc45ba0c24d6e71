"""Recipes, the config schema, and one run: training, scoring and its folder."""
