"""The subcommands of ``python -m fastgrad``."""
