"""Starts the `flowdrop-sidecar` command."""

import gc
import importlib


def main() -> None:
    # Imports leave little garbage, and searching what they make would take a third of a start.
    gc.disable()
    cli = importlib.import_module("app.cli")
    gc.freeze()
    gc.enable()
    cli.main()


if __name__ == "__main__":
    main()
