"""The errors that a user can put right, which the command line shows as one line."""

from datamodules.errors import DataError
from models.errors import ModelError


class ConfigError(ValueError):
    """A setting or a folder cannot be used. The message names the cause and the remedy."""


class ProcessKilledError(RuntimeError):
    """A process of a job ended without a result, through a signal or a crash."""


USER_ERRORS = (ConfigError, DataError, ModelError, ProcessKilledError)
