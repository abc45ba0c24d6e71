"""The error raised for data that a user can put right."""


class DataError(ValueError):
    """A corpus, file or data setting cannot be used. The message names the cause and the remedy."""
