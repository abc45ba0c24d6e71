"""Whether to log to W&B online, offline or not at all. wandb itself reads its settings and finds its login."""

import os

from experiments.config.schema import Wandb


def requested_mode(settings: Wandb) -> str:
    """Return `wandb.mode`. For `auto`, return what `WANDB_MODE`, `wandb offline` or `wandb disabled` has set."""
    if settings.mode != "auto":
        return settings.mode
    if os.environ.get("WANDB_MODE") == "disabled":  # It outranks wandb's files, so wandb need not be installed.
        return "disabled"
    import wandb

    mode = wandb.setup().settings.mode
    return {"dryrun": "offline", "run": "online", "shared": "online"}.get(mode, mode)


def logged_in() -> bool:
    """Say whether wandb has a login, without a prompt or a connection. It raises `wandb.Error` for a malformed key."""
    import wandb

    settings = wandb.setup().settings
    before = settings.mode, settings.silent
    # wandb looks for a key only in online mode, and unless it is silent it asks the server for the user's name.
    settings.mode, settings.silent = "online", True
    try:
        return wandb.login(prompt=False, verify=False)
    finally:
        settings.mode, settings.silent = before
