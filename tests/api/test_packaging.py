import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = {"paritop": "engine/paritop", "paritop_tui": "tui/paritop_tui", "paritop_samples": "sample_models"}


def test_the_wheel_has_every_file_and_works_outside_the_checkout(tmp_path):
    copy, site = tmp_path / "copy", tmp_path / "site"
    for folder in SOURCES.values():
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    expected = {
        f"{package}/{path.relative_to(copy / folder).as_posix()}"
        for package, folder in SOURCES.items()
        for path in (copy / folder).rglob("*")
        if path.is_file()
    }
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=copy, check=True, capture_output=True
    )
    with zipfile.ZipFile(next((copy / "dist").glob("*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(site)
    run = subprocess.run(
        [sys.executable, "-m", "paritop_tui", "check", site / "paritop_samples/digits", "--json"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        capture_output=True,
    )
    assert run.returncode == 0 and len(json.loads(run.stdout)["results"]) == 5
