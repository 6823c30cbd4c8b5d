"""The guide's first check prints what the guide shows, and every link of the docs leads somewhere."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from tiny import BAD, DIGITS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def without_figures(line):
    return " ".join(re.sub(r"-?[\d.]+ (dB|ms|µs)", "", line).split())


def test_the_first_check_and_its_failure(tmp_path):
    shutil.copy(BAD, shutil.copytree(DIGITS.parent, tmp_path / "models") / "digits_bad.tflite")
    command = [sys.executable, "-m", "paritop_tui", "check", "models", "--no-devices"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/guide.md").read_text("utf-8"), re.DOTALL)[:2]
    shown = {without_figures(line) for block in blocks for line in block.splitlines()} - {
        "...",
        "$ paritop check models",
    }
    assert len(shown) > 10 and shown <= set(map(without_figures, printed.splitlines()))


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in re.findall(r"^#+ (.*)", prose, re.M)}


def test_every_link_leads_to_a_page_and_a_heading():
    links = [
        (page, *each) for page in PAGES for each in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8"))
    ]
    broken = [
        f"{page.name}: {file}#{heading}"
        for page, file, heading in links
        if not (target := page.parent / (file or page.name)).exists() or (heading and heading not in anchors(target))
    ]
    assert len(links) > 100 and not broken
