"""Reads the operator's configuration."""

from pathlib import Path

from scheduler.config import Config


def load_config(path: Path | None) -> Config:
    """Raises InputError."""
    if path is None:
        return Config()
    # Imported here, so that a run with no file does not pay for the reader.
    from tasks.config.file import read_config

    return read_config(path)
