"""Readers that turn a dataset on disk into an index of labelled, grouped and split videos."""
