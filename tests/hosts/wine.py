"""Windows' CPython with the real win_amd64 wheels, under Wine. It has no console, and zig does not run there."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import platformdirs
import psutil

from targets.adb.support import cannot_run

ROOT = Path(__file__).parents[2]
WINE, SERVER = "/usr/lib/wine/wine64", "/usr/lib/wine/wineserver64"
PYTHON = "3.12"
MICROSOFTS = "ucrtbase,vcruntime140,vcruntime140_1,msvcp140,msvcp140_1,msvcp140_2,concrt140"


def on_z(path):
    return "Z:" + str(path).replace("/", "\\")


def finish(process):
    """In place of `communicate`, which waits for the end of stderr. That may never come: a child that is killed as it
    starts leaves Wine's conhost.exe behind, which holds the pipe."""
    process.stdin.close()
    output = "" if process.stdout.closed else process.stdout.read()
    status = process.wait()
    os.set_blocking(process.stderr.fileno(), False)
    return subprocess.CompletedProcess(process.args, status, output, (process.stderr.buffer.read() or b"").decode())


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    if done.returncode:
        cannot_run(f"Windows' Python could not be set up: {done.stderr[-500:]}")


def obtain_python():
    """Its folder, in the user's cache. TensorFlow is left out for its size."""
    if not (Path(WINE).exists() and shutil.which("micromamba")):
        cannot_run("Windows' Python needs Debian's wine64, and micromamba")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    packages = [each for each in project["dependencies"] if not each.startswith(("tensorflow", "ziglang"))]
    key = hashlib.sha256(repr(packages).encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("paritop-tests") / f"windows-{PYTHON}-{key}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            made = Path(scratch, "python")
            channel = ["--override-channels", "-c", "conda-forge", "--platform", "win-64"]
            _run("micromamba", "create", "-qy", "-p", made, *channel, f"python={PYTHON}")
            (made / "DLLs/_wmi.pyd").unlink()  # It crashes Wine 8.
            _add_random_source(made)
            windows = ["--no-python-downloads", "--python-platform", "windows", "--python-version", PYTHON]
            _run(
                sys.executable,
                "-m",
                "uv",
                "pip",
                "install",
                "--target",
                made / "Lib/site-packages",
                *windows,
                *packages,
            )
            made.rename(folder)
    return folder


def _add_random_source(folder):
    """Wheels written in Rust import one function that Wine 8 lacks. An older one does the same."""
    (folder / "forward.def").write_text("EXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
    (folder / "empty.s").touch()
    _run(
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-target",
        "x86_64-windows-gnu",
        "-c",
        "empty.s",
        "-o",
        "empty.obj",
        cwd=folder,
    )
    flags = ["empty.obj", "/dll", "/noentry", "/machine:x64", "/def:forward.def", "/out:bcryptprimitives.dll"]
    _run(sys.executable, "-m", "ziglang", "lld-link", *flags, cwd=folder)


class Windows:
    def __init__(self, python, scratch):
        self.python, self._prefix, site = python, str(scratch / "prefix"), scratch / "site"
        (site / "paritop-0.dist-info").mkdir(parents=True)
        (site / "paritop-0.dist-info/METADATA").write_text(metadata.distribution("paritop").read_text("METADATA"))
        self._variables = {
            "WINEPREFIX": self._prefix,
            "WINEDEBUG": "-all",
            "WINEPATH": f"{on_z(python)};{on_z(python / 'Library/bin')}",
            # With winedevice, each stat asks a driver about the volume, and an import takes 25 ms.
            "WINEDLLOVERRIDES": f"mscoree,mshtml,winemenubuilder.exe,winedevice.exe=d;{MICROSOFTS}=n,b",
            "PYTHONPATH": ";".join(map(on_z, (ROOT / "engine", ROOT / "tui", site))),
            "LC_ALL": "C.UTF-8",
        }

    @contextmanager
    def booted(self):
        """Wine's services are started first, or they would inherit a test's pipes and hold them open."""
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | {"env": os.environ | self._variables}
        Path(self._prefix).mkdir()
        subprocess.run([SERVER, "--persistent"], check=True, **quiet)
        try:
            subprocess.run([WINE, "wineboot", "--init"], check=True, **quiet)
            yield self
        finally:
            subprocess.run([SERVER, "--kill"], **quiet)

    @contextmanager
    def start(self, *arguments, first_on_path=None, **options):
        variables = os.environ | self._variables | {"PARITOP_HOME": on_z(os.environ["PARITOP_HOME"])}
        variables.pop("PYTHONIOENCODING", None)
        if first_on_path:
            variables["WINEPATH"] = f"{on_z(first_on_path)};{variables['WINEPATH']}"
        words = [on_z(each) if isinstance(each, Path) else each for each in arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [WINE, self.python / "python.exe", *words]
        with subprocess.Popen(
            command, env=variables, encoding="utf-8", pipesize=1 << 20, **pipes, **options
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            return finish(process)

    def pythons_left(self):
        """Those of this Wine that are still running once they have had time to end."""
        found = [
            process
            for process in psutil.process_iter(["name", "environ"])
            if "python" in process.info["name"] and (process.info["environ"] or {}).get("WINEPREFIX") == self._prefix
        ]
        return [each.cmdline() for each in psutil.wait_procs(found, 10)[1] if each.status() != psutil.STATUS_ZOMBIE]
