"""The few choices that outlast a session."""

from pathlib import Path
from typing import Self

import msgspec

from paritop import ParitopError
from paritop.frontend import state_dir


class Preferences(msgspec.Struct):
    light: bool = False
    bell: bool = False

    @classmethod
    def load(cls) -> Self:
        """Read the preferences, or return the defaults if the file is missing or cannot be read."""
        try:
            return msgspec.json.decode(_path().read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError):
            return cls()

    def save(self) -> None:
        try:
            _path().parent.mkdir(parents=True, exist_ok=True)
            _path().write_bytes(msgspec.json.encode(self))
        except OSError as problem:
            raise ParitopError(f"It holds for this session only: {_path()}: {problem.strerror}.") from None


def _path() -> Path:
    return state_dir() / "dashboard.json"
