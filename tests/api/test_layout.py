"""The limits on the source tree that import-linter does not check."""

import ast
import textwrap
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = [file for package in ("engine/paritop", "tui/paritop_tui") for file in (ROOT / package).rglob("*.py")]


def test_no_two_classes_share_a_name():
    statements = (node for file in SOURCES for node in ast.parse(file.read_bytes()).body)
    names = Counter(node.name for node in statements if isinstance(node, ast.ClassDef) and node.name[0] != "_")
    assert len(names) > 100 and not [name for name, count in names.items() if count > 1]


@pytest.fixture(scope="module")
def private_names():
    nodes = (node for file in SOURCES for node in ast.walk(ast.parse(file.read_bytes())))
    return {name for name in map(name_of, nodes) if name.startswith("_") and not name.endswith("_")}


def name_of(node):
    return next(filter(None, (getattr(node, field, None) for field in ("id", "attr", "name", "arg"))), "")


def patched_names(code):
    """The attributes that code assigns, and what it quotes wherever it patches. Scripts in its strings count too."""
    for statement in ast.parse(code).body:
        nodes = list(ast.walk(statement))
        patches = any(name_of(node) in ("setattr", "delattr", "patch", "monkeypatch") for node in nodes)
        for node in nodes:
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) if name_of(node.value) != "self":
                    yield node.attr
                case ast.keyword() if patches:
                    yield node.arg
                case ast.Constant(str(text)):
                    yield from [text.rpartition(".")[2]] * patches
                    yield from patched_by_script(text)
                case ast.JoinedStr(parts):
                    yield from patched_by_script("".join(at.value if type(at) is ast.Constant else "x" for at in parts))


def patched_by_script(text):
    if "=" in text or "(" in text:
        with suppress(SyntaxError, ValueError):
            yield from patched_names(textwrap.dedent(text))


@pytest.mark.filterwarnings("ignore:invalid")  # Python's remarks on strings that are no scripts.
def test_no_test_patches_a_private_name(private_names):
    """Make a limit public. For a function, provoke the condition for real, or patch a public one."""
    files = set((ROOT / "tests").rglob("*.py")) - {Path(__file__)}
    found = {str(file.relative_to(ROOT)): private_names & {*patched_names(file.read_bytes())} for file in files}
    assert len(found) > 100 and not {file: names for file, names in found.items() if names}


@pytest.mark.parametrize(
    "code",
    [
        "first, module._name = 1, 2",
        "monkeypatch.setattr(module, '_name', 1)",
        "mock.patch('paritop.module._name', 1)",
        "mock.patch.multiple(module, _name=1)",
        "for name in ['_name']: setattr(module, name, 1)",
        "SCRIPT = 'import module; module._name = 1'",
        "SCRIPT = f'module._name = {value}'",
    ],
)
def test_each_way_to_patch_is_seen(code):
    assert "_name" in patched_names(code)
