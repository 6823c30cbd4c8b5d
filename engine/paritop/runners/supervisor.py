"""Runs one command, and kills all that it started once it ends or standard input does.

paritop holds the other end of that pipe, so a converter cannot outlive it, even after SIGKILL. The first line of
input is the command's own environment variables as JSON: they may be meant for another Python than this one.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil

from paritop.core import system
from paritop.core.programs import detached, environment_with, find_program, require_plain_arguments


def main(command: list[str]) -> int:
    # On Windows, closing a descriptor waits for the thread that is reading it.
    requests = os.fdopen(0, "rb", buffering=0, closefd=False)
    environment = environment_with(json.loads(requests.readline()))
    system.bind_descendants()
    try:
        command = [find_program(command[0], Path.cwd(), environment), *command[1:]]
        require_plain_arguments(command)
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=1, stderr=2, env=environment, **detached())
    except (OSError, ValueError) as problem:
        sys.stderr.write(f"it cannot be started ({problem.strerror if isinstance(problem, OSError) else problem})\n")
        return 127

    def kill_all() -> None:
        descendants = psutil.Process().children(recursive=True)
        if system.NAME != system.WINDOWS:  # The group still holds those whose parent has ended.
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()

    def kill_at_end_of_input() -> None:
        os.read(0, 1)
        kill_all()

    threading.Thread(target=kill_at_end_of_input, daemon=True).start()
    status = child.wait()
    kill_all()
    if status >= 1 << 31:  # A crash on Windows, where an exit takes the same bits as a signed number.
        return status - (1 << 32)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
