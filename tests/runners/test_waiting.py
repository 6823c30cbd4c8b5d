"""No wait is without a limit, and a limit counts only the time in which paritop runs."""

import asyncio
import re
import subprocess
import sys
import time

import psutil
import pytest

import paritop
from paritop import Settings
from paritop.core import waiting
from paritop.core.waiting import stall_limit, time_limit
from paritop.errors import StalledError
from paritop.mapping.search import MappingSearch
from paritop.runners.pipe import start_piped
from tiny import digits_folder, unary

DEAF = """
import asyncio, sys
from paritop.core import waiting
from paritop_tui.cli import main
waiting.TICK_SECONDS = 0.01
asyncio.selector_events.BaseSelectorEventLoop._write_to_self = lambda loop: None
"""
STUCK = """
import sys, threading
from paritop.core import waiting
from paritop.workspace import catalog
from paritop_tui.cli import main, shutdown
waiting.TICK_SECONDS, waiting.LEAST_STALL_SECONDS, waiting.STALL_TIMEOUTS = 0.01, 0.5, 0
shutdown.GRACE_SECONDS = 0.1
catalog.copy_hashed = lambda *paths: threading.Event().wait()
sys.exit(main())
"""


@pytest.fixture
def quick_stalls(monkeypatch):
    for name, value in {"TICK_SECONDS": 0.01, "LEAST_STALL_SECONDS": 0.1, "STALL_TIMEOUTS": 0}.items():
        monkeypatch.setattr(waiting, name, value)


def python(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)


async def test_a_limit_outlasts_a_stop_and_then_still_ends_the_wait():
    steps = []
    with pytest.raises(TimeoutError):
        async with time_limit(0.1):
            time.sleep(0.2)  # The loop stands still, as in a suspended process.
            for step in range(3):
                await asyncio.sleep(0)
                steps.append(step)
            await asyncio.Event().wait()
    assert steps == [0, 1, 2]


@pytest.mark.parametrize(
    "ending",
    ["sys.exit(main())", "import paritop; sys.exit(paritop.check(sys.argv[2]).exit_status)"],
    ids=["command", "library"],
)
def test_a_check_ends_though_no_thread_can_wake_the_loop(tmp_path, ending):
    run = python(DEAF + ending, "check", digits_folder(tmp_path), "--no-devices")
    assert (run.returncode, run.stderr) == (0, "")


def test_a_thread_that_never_ends_gives_an_error_and_does_not_hold_up_the_exit(tmp_path):
    run = python(STUCK, "check", digits_folder(tmp_path), "--no-devices")
    assert run.returncode == 3 and "while copying net." in run.stdout, run.stdout + run.stderr


async def test_a_wait_behind_work_that_gets_on_is_no_stall(quick_stalls):
    turn = asyncio.Lock()

    async def hold():
        async with stall_limit("holding", 0), turn:
            with pytest.raises(TimeoutError):
                async with time_limit(0.4):
                    await asyncio.Event().wait()

    async def queue():
        async with stall_limit("queueing", 0), turn:
            return "its turn"

    assert await asyncio.gather(hold(), queue()) == [None, "its turn"]


async def test_two_that_wait_for_each_other_are_stopped(quick_stalls):
    async def take(first, second):
        async with stall_limit("locking", 0), first:
            await asyncio.sleep(0)
            await second.acquire()

    locks = asyncio.Lock(), asyncio.Lock()
    outcomes = await asyncio.gather(take(*locks), take(*reversed(locks)), return_exceptions=True)
    assert StalledError in map(type, outcomes)


def test_a_check_that_stalls_is_an_error_that_says_where_it_waited(tmp_path, monkeypatch, quick_stalls):
    for name in ("net", "net_opt"):
        unary(tmp_path / f"{name}.onnx", producer=name)
    monkeypatch.setattr(waiting, "LEAST_STALL_SECONDS", 1)
    monkeypatch.setattr(MappingSearch, "build", lambda *_: asyncio.Event().wait())
    (result,) = paritop.check(tmp_path, Settings(devices=())).results
    assert result.verdict == "error"
    # It waits in a comprehension, whose own frame would have no name.
    assert re.search(r"while checking net_opt.onnx, waiting in \w+ of checks/comparison.py", result.message)


@pytest.mark.parametrize("turns", range(1, 8))
async def test_a_cancelled_start_leaves_no_child(turns):
    command = [sys.executable, "-c", "input()", "a cancelled start"]
    starting = asyncio.create_task(start_piped(command, None, {}))
    for _ in range(turns):
        await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert [child for child in psutil.Process().children() if child.cmdline() == command] == []
