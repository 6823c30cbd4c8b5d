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

import psutil


def main(command: list[str]) -> int:
    requests = os.fdopen(0, "rb", buffering=0)
    environment = {**os.environ, **json.loads(requests.readline())}
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, start_new_session=True)
    except (OSError, ValueError) as problem:
        sys.stderr.write(f"it cannot be started ({problem.strerror if isinstance(problem, OSError) else problem})\n")
        return 127

    def kill_all() -> None:
        descendants = psutil.Process().children(recursive=True)
        if sys.platform != "win32":  # The group still holds those whose parent has ended.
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
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
