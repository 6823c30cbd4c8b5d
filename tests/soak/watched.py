"""`paritop watch` on a small disk of its own, and the cells that its output adds up to."""

import json
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import psutil

FIELDS = ("verdict", "message", "samples", "seed", "source_hash", "converted_hash", "first_divergence", "outputs_only")
FIELDS += ("failing_input", "data")
PARITOP = [sys.executable, "-m", "paritop_tui"]
OPTIONS = ["--timeout", "8", "--allow-commands"]


def cell_of(event):
    return event["source"], event["converted"], event["target"]


def fresh_check(folder):
    run = subprocess.run([*PARITOP, "check", folder, "--json", "--allow-commands"], capture_output=True, check=False)
    assert run.returncode in (0, 1, 3), run.stderr
    return {cell_of(each): [each[field] for field in FIELDS] for each in json.loads(run.stdout)["results"]}


class Watched:
    def __init__(self, folder, home, megabytes):
        disk = home / "disk"
        for path in (disk, home / "cache"):
            path.mkdir(parents=True)
        for name in (Path(os.environ["PARITOP_HOME"]) / "cache").iterdir():
            if name.is_symlink():
                (home / "cache" / name.name).symlink_to(name)
        (home / "cache/snapshots").symlink_to(disk / "snapshots")
        (home / "state").symlink_to(disk / "state")
        script = (
            f"cd {shlex.quote(str(home))} && mount -t tmpfs -o size={megabytes}m tmpfs disk "
            '&& mkdir disk/snapshots disk/state disk/tmp && exec "$@"'
        )
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        self.process = psutil.Popen(
            ["unshare", *user, "--mount", "sh", "-c", script, "sh", *PARITOP, "watch", folder, "--jsonl", *OPTIONS],
            env={**os.environ, "PARITOP_HOME": str(home), "TMPDIR": str(disk / "tmp")},
            stdout=subprocess.PIPE,
        )
        self.disk = Path(f"/proc/{self.process.pid}/root{disk}")
        self.cells, self.idle, self.count, self.ended = {}, False, 0, False
        self.changed = threading.Condition()
        threading.Thread(target=self._read, daemon=True).start()

    def wait(self, condition, seconds):
        with self.changed:
            met = self.changed.wait_for(lambda: self.ended or condition(), seconds)
        assert not self.ended, "paritop has ended"
        return met

    def _read(self):
        for line in self.process.stdout:
            event = json.loads(line)
            with self.changed:
                self.count += 1
                self.idle = event["event"] == "idle"
                if event["event"] == "planned":
                    planned = [(*pair.values(), target) for pair in event["pairs"] for target in event["targets"]]
                    self.cells = {cell: self.cells.get(cell) for cell in planned}
                elif event["event"] == "pending":
                    self.cells[cell_of(event)] = None
                elif "verdict" in event:
                    self.cells[cell_of(event)] = [event[field] for field in FIELDS]
                self.changed.notify_all()
        with self.changed:
            self.ended = True
            self.changed.notify_all()
