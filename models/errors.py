"""The error raised for a model setting that a user can correct."""


class ModelError(ValueError):
    """A model cannot be built as asked. The message names the cause and the remedy."""
