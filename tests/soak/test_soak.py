"""Random abuse of a running paritop. For the long run: PARITOP_SOAK=2500 [PARITOP_SOAK_SEED=1] pytest -s tests/soak"""

import os
import random
from collections import Counter
from pathlib import Path

import psutil
import pytest

from paritop.runners.workers import SLOTS
from soak.abuse import Abuse
from soak.watched import FIELDS, Watched, fresh_check
from targets.adb.lab.lab import wait_for_exit, wait_until

EVENTS = int(os.environ.get("PARITOP_SOAK", 100))
ROUND = 50
WITH_PYTORCH = EVENTS > 100
"""Each fresh check then has `.pt2`, ExecuTorch, ncnn, a Hugging Face folder and GGUF, and takes far longer."""
RUNTIMES = 8 if WITH_PYTORCH else 2
PATIENCE_SECONDS = 120
TORCHS_OWN_FOLDER = "torchinductor_*"
"""torch makes one for each user, and it stays empty."""


def leaks(watched, folder):
    """Each worker has three pipes. Each runtime keeps a pool for verdicts and one for layers."""
    children = watched.process.children()
    copies = [path for path in (watched.disk / "snapshots").rglob("*") if path.suffix in (".onnx", ".tflite")]
    found = {
        "workers": len(children) - 4 * RUNTIMES * SLOTS,
        "zombies": sum(child.status() == psutil.STATUS_ZOMBIE for child in children),
        "descriptors": watched.process.num_fds() - 3 * len(children) - 24,
        "copies": len(copies) - sum(path.suffix in (".onnx", ".tflite") for path in folder.rglob("*")),
        "temporary files": sum(not path.match(TORCHS_OWN_FOLDER) for path in (watched.disk / "tmp").rglob("*")),
    }
    return {name: excess for name, excess in found.items() if excess > 0}


def differences(live, fresh):
    cells = [cell for cell in sorted(live.keys() | fresh.keys()) if live.get(cell) != fresh.get(cell)]
    return "".join(f"\n{cell}\n  live:  {live.get(cell)}\n  fresh: {fresh.get(cell)}" for cell in cells)


@pytest.mark.timeout(300 + 3 * EVENTS)
def test_once_it_is_quiet_every_cell_is_what_a_fresh_check_says(device, tmp_path):
    chance, folder, seen = random.Random(int(os.environ.get("PARITOP_SOAK_SEED", 0))), tmp_path / "models", Counter()
    folder.mkdir()
    watched = Watched(folder, tmp_path / "home", 160 if WITH_PYTORCH else 48)
    try:
        assert watched.wait(lambda: watched.idle, PATIENCE_SECONDS)
        abuse = Abuse(folder, watched, device, chance, tmp_path, WITH_PYTORCH)
        abuse.recreate_folder()
        for done in range(0, EVENTS, ROUND):
            actions = []
            for _ in range(ROUND):
                enough = watched.count + chance.choice([0, 0, 1, 3, 10, 30])  # Strike in every phase of a check.
                actions.append(abuse.anything())
                watched.wait(lambda enough=enough: watched.count >= enough, 0.3)
            abuse.calm_down()
            expected = fresh_check(folder)
            watched.wait(lambda expected=expected: watched.idle and watched.cells == expected, PATIENCE_SECONDS)
            story = f"after {done} events and then {actions}{differences(watched.cells, expected)}"
            assert (watched.cells, watched.idle) == (expected, True), story
            try:
                wait_until(lambda: not leaks(watched, folder), "what was retired to go")
            except AssertionError:
                held = Counter(str(each.readlink()) for each in Path(f"/proc/{watched.process.pid}/fd").iterdir())
                files = {name: count for name, count in held.items() if not name.startswith("pipe:")}
                pytest.fail(f"after {done + ROUND} events it has leaked {leaks(watched, folder)}, and holds {files}")
            seen.update(cell[0] for cell in expected.values())
            seen.update(key[1].rpartition(".")[2] for key, cell in expected.items() if cell[0] in ("pass", "fail"))
            seen.update(
                field for cell in expected.values() for field in ("data", "failing_input") if cell[FIELDS.index(field)]
            )
        left = [*watched.process.children(), *device.runners()]
        watched.process.terminate()
        assert watched.process.wait(30) == 143
        wait_for_exit(left)
        print(f"{EVENTS} events, {watched.count} lines, cells compared: {dict(seen)}")
    finally:
        watched.process.kill() if watched.process.is_running() else None
