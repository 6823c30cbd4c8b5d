"""The limits on the source tree that import-linter does not check."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCES = [file for package in ("engine/paritop", "tui/paritop_tui") for file in (ROOT / package).rglob("*.py")]


def test_no_two_classes_share_a_name():
    statements = (node for file in SOURCES for node in ast.parse(file.read_bytes()).body)
    names = Counter(node.name for node in statements if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert len(names) > 100 and not [name for name, count in names.items() if count > 1]
