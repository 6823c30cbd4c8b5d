"""Listing users' folders, which may be deleted at any moment. pathlib's own globs then raise an error."""

import glob
import os
from pathlib import Path


def matching(folder: Path, pattern: str) -> list[Path]:
    """What fits a glob without `**`, in order. What cannot be listed holds nothing."""
    return sorted(folder / name for name in glob.iglob(pattern, root_dir=folder, include_hidden=True))  # noqa: PTH207


def files_below(folder: Path) -> list[Path]:
    """The files in a folder and in all those below it. Links to folders are not followed."""
    found = (Path(place, name) for place, _, names in os.walk(folder) for name in names)
    return [path for path in found if path.is_file()]
