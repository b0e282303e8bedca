"""The folder that the embedded service and the command line keep their state in."""

import os
from pathlib import Path

import platformdirs


def default_data_folder() -> Path:
    return platformdirs.user_data_path("lowtide")


def data_folder() -> Path:
    """For those that need no other setting. The folder may not exist yet."""
    given = os.environ.get("LOWTIDE_DATA_DIR")
    return Path(given).expanduser() if given else default_data_folder()
