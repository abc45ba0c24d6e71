"""The same as `frametell sweep`."""

import sys

from lightning_app.cli import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
