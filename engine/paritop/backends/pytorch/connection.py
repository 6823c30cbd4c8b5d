"""Reaching torch: in this process, or in the Python that paritop.toml names."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Protocol

from paritop.core import wire
from paritop.core.model import UserPython
from paritop.core.tensors import Tensors
from paritop.errors import ModelError


class TorchConnection(Protocol):
    version: str

    def ask(self, method: str, path: Path, details: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        """Call a method of `standalone.service.TorchService`."""


class OwnTorch:
    def __init__(self) -> None:
        import torch

        from paritop.backends.pytorch.standalone.service import TorchService

        self.version, self._service = str(torch.__version__), TorchService()

    def ask(self, method: str, path: Path, details: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        return self._service.answer(method, str(path), details, tensors)


class UsersTorch:
    def __init__(self, python: UserPython) -> None:
        command = [python.program, "-B", str(Path(__file__).with_name("in_users_python.py")), str(os.getpid())]
        step = "Correct `python` in paritop.toml"
        try:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=python.folder)
        except OSError as problem:
            raise ModelError(f"{python.name} cannot be started: {problem.strerror}. {step}") from None
        assert self._process.stdout
        greeting = wire.read(self._process.stdout)
        if greeting is None or greeting.kind is wire.MessageKind.ERROR:
            cause = greeting.texts[0] if greeting else "it ended at once"
            raise ModelError(f"{python.name} needs torch and NumPy ({cause}). Install them there, or {step.lower()}")
        self.version = greeting.texts[0]

    def ask(self, method: str, path: Path, details: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        assert self._process.stdin and self._process.stdout
        request = wire.Message(wire.MessageKind.RUN, [method, str(path), json.dumps(details)], tensors)
        try:
            self._process.stdin.writelines(wire.encode(request))
            self._process.stdin.flush()
            reply = wire.read(self._process.stdout)
        except OSError:
            reply = None
        if reply is None:  # It has crashed, so this worker ends as it would with torch inside it.
            sys.exit(self._process.wait() or 1)
        if reply.kind is wire.MessageKind.ERROR:
            raise ValueError(reply.texts[0])
        return json.loads(reply.texts[0]), reply.tensors


def connect() -> TorchConnection:
    python = UserPython.from_environment()
    return UsersTorch(python) if python else OwnTorch()
