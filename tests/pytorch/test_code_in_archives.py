"""An ordinary .pt2 is loaded unasked and runs nothing. Code in one waits for an approval of that very code."""

import hashlib
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from configured import HOST_ONLY, expect, only
from paritop import Engine
from paritop.core.home import state_dir
from paritop.core.pt2.expressions import is_plain_guard, is_plain_size
from paritop.core.pt2.operators import REACH_FILES
from paritop.events import Finished, Unapproved
from paritop.formats.pt2 import FORMAT
from paritop.results import Reason
from pytorch.support import export
from tiny import Listener

PROGRAM, EXAMPLES, WEIGHT = "models/model.json", "data/sample_inputs/model.pt", "data/weights/weight_0"
CONSTANTS = "data/constants/model_constants_config.json"


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return export("archives", tmp_path_factory.mktemp("archives"))


@pytest.fixture
def folder(exports, tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("net.pt2", "net.onnx"):
        shutil.copy(exports / name, tmp_path / "models")
    return tmp_path / "models"


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def packed(contents):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in contents.items():
            archive.writestr(f"archive/{name}", content)
    return buffer.getvalue()


def rewrite(path, changes):
    path.with_name(".next").write_bytes(packed(entries(path) | changes))
    return path.with_name(".next").replace(path)


def marking(marker):
    """A pickle that only writes a file."""

    class Marker:
        def __reduce__(self):
            return open, (str(marker), "w")

    return pickle.dumps(Marker(), 2)


def constant(name, content):
    listed = {"path_name": name, "is_param": False, "use_pickle": True, "tensor_meta": None}
    return {CONSTANTS: json.dumps({"config": {"unused": listed}}), f"data/constants/{name}": content}


def ignored(program):
    """It is run, and then gives a tensor."""
    return program[:-1] + pickle.POP + b"ctorch\nzeros\nK\x01\x85R."


def unasked(folder, text=None):
    return only(folder, text, HOST_ONLY)


@pytest.mark.parametrize("name", ["net.pt2", "early.pt2"])
def test_an_ordinary_archive_needs_no_approval(exports, folder, name):
    shutil.copy(exports / name, folder / "net.pt2")
    expect(unasked(folder), "pass")


def test_classes_guards_and_subgraphs_need_none_and_work_as_in_torch(exports):
    assert FORMAT.code_in(exports / "busy.pt2") == ""
    assert json.loads(entries(exports / "busy.pt2")[PROGRAM])["guards_code"]
    script = """if True:
        import json, sys, torch
        from paritop.backends.pytorch.standalone.service import TorchService
        torch.load = None
        ask = lambda method, tensors, service=TorchService(): service.answer(method, sys.argv[1], None, tensors)[1]
        given = ask("example", {})
        try:
            ask("run", {**given, "batch_values": given["batch_values"][:5]})
        except AssertionError as refusal:
            files = {each.name.partition("::")[2] for each in torch._C._jit_get_all_schemas()
                     if each.name.startswith(("aten::", "prims::"))
                     and any(word in arg.name for arg in each.arguments if "str" in str(arg.type)
                             for word in ("file", "path", "dir", "url"))}
            print(json.dumps([given["batch_values"].tolist(), ask("run", given)["0"].tolist(), str(refusal), [*files]]))
    """
    done = subprocess.run([sys.executable, "-c", script, exports / "busy.pt2"], capture_output=True, text=True)
    assert done.stdout, done.stderr
    values, total, refusal, reach_files = json.loads(done.stdout)
    with np.load(exports / "busy.npz") as expected:
        assert np.array_equal(values, expected["values"]) and np.allclose(total, expected["total"], 1e-6, 0)
    assert "Guard failed: " in refusal and sorted(reach_files) == sorted(REACH_FILES)


def test_parts_that_the_program_does_not_need_are_never_run(folder, tmp_path):
    evil, original = marking(tmp_path / "ran"), entries(folder / "net.pt2")
    examples = entries(io.BytesIO(original[EXAMPLES]))
    changes = {
        EXAMPLES: packed(examples | {"data.pkl": evil[:-1] + pickle.POP + examples["data.pkl"][2:]}),
        "models/other.json": original[PROGRAM],
        "data/sample_inputs/other.pt": evil,
        "data/aotinductor/model/model.so": b"no library",
    }
    rewrite(folder / "net.pt2", changes)
    expect(unasked(folder), "pass")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("place", ["examples", "archived examples", "tensor_9", "opaque_obj_0", "custom_obj_0"])
def test_a_pickle_that_is_needed_waits(folder, tmp_path, place):
    evil = marking(tmp_path / "ran")
    examples = {"examples": evil, "archived examples": packed({"data.pkl": evil})}
    rewrite(folder / "net.pt2", {EXAMPLES: examples[place]} if place in examples else constant(place, evil))
    result = unasked(folder)
    expect(result, "error", "net.pt2 has not been loaded", "io.open`", "--allow-commands")
    assert result.reason is Reason.UNAPPROVED and not (tmp_path / "ran").exists()


async def test_an_approval_outlasts_new_weights_but_not_another_pickle(folder, tmp_path):
    def with_pickle(name):
        rewrite(folder / "net.pt2", constant("tensor_9", packed({"data.pkl": ignored(marking(tmp_path / name))})))

    with_pickle("approved")
    async with Engine(folder, HOST_ONLY) as engine:
        listener = Listener(engine)
        assert [result.reason for result in await listener.round()] == [Reason.UNAPPROVED]
        engine.approve(next(each.texts for each in listener.seen if isinstance(each, Unapproved) and each.texts))
        await listener.until(Finished, lambda event: event.result.passed)
        assert (tmp_path / "approved").exists()
        rewrite(folder / "net.pt2", {WEIGHT: np.ones(12, np.float32).tobytes()})
        await listener.until(Finished, lambda event: event.result.verdict == "fail")
        with_pickle("replaced")
        await listener.until(Finished, lambda event: event.result.reason is Reason.UNAPPROVED)
    assert not (tmp_path / "replaced").exists()


def test_the_values_of_a_tensor_subclass_are_no_part_of_its_code(exports):
    first, second = (exports / f"{name}.pt2" for name in ("subclass", "subclass_trained"))
    assert entries(first)[WEIGHT] != entries(second)[WEIGHT]
    assert FORMAT.code_in(first) == FORMAT.code_in(second) and "TwoTensor`" in FORMAT.code_in(first)


CALL = "open('ran','w')"
ENUM = json.dumps(json.dumps([{"__enum__": True, "fqn": "this:s", "name": "a"}]))
FACTORY = '{"default_factory_module": "this", "default_factory_name": "s", "dict_context": []}'


def structure(kind, context):
    return f'[1, {{"type": "{kind}", "context": {context}, "children_spec": []}}]'


def with_field(exports, tmp_path, key, value):
    """The code in a copy of busy.pt2, whose first such field has this value."""

    def change(part):
        if isinstance(part, dict) and key in part:
            part[key] = value
            return True
        return isinstance(part, dict | list) and any(map(change, part.values() if isinstance(part, dict) else part))

    program = json.loads(entries(exports / "busy.pt2")[PROGRAM])
    assert change(program)
    return FORMAT.code_in(rewrite(Path(shutil.copy(exports / "busy.pt2", tmp_path)), {PROGRAM: json.dumps(program)}))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("expr_str", CALL),
        ("guards_code", [CALL]),
        ("name", f"x={CALL}"),
        ("as_name", f"x={CALL}"),
        ("forward_arg_names", [f"x={CALL}"]),
        ("parameter_name", f'a")+{CALL}#'),
        ("parameter_name", "forward.__globals__.a"),
        ("as_string", f"'+{CALL}+'"),
        ("as_int", f"'+{CALL}+'"),
        ("in_spec", structure("builtins.dict", json.dumps(json.dumps([f"x={CALL}"])))),
        ("out_spec", structure("builtins.dict", ENUM)),
        ("out_spec", structure("collections.defaultdict", FACTORY)),
        ("target", "torch.save"),
        ("target", "_operator.call"),
        ("target", "torch.ops.aten.from_file.default"),
        ("target", "torch.ops.higher_order.inductor_compiled_code"),
        ("target", "torch.ops.this.twice.default"),
        ("arg", {"as_operator": "torch.load"}),
        ("opset_version", {"a_later_field": CALL}),
    ],
)
def test_code_in_the_graph_is_found(exports, tmp_path, key, value):
    assert "SHA-256" in with_field(exports, tmp_path, key, value)


def test_a_call_that_can_do_anything_is_approved_with_its_graph_and_an_operator_by_its_name(exports, tmp_path):
    def code(target, argument):
        node = {"target": target, "inputs": [{"name": "", "arg": {"as_string": argument}}], "metadata": {}}
        return with_field(exports, tmp_path, "nodes", [node])

    assert code("torch.load", "a") != code("torch.load", "b")
    assert code("torch.ops.acme.twice.default", "a") == code("torch.ops.acme.twice.default", "b") != ""


def test_a_name_that_only_looks_like_an_operator_is_refused(folder):
    program = entries(folder / "net.pt2")[PROGRAM].replace(b"aten.sin.default", b"aten.name.upper")
    rewrite(folder / "net.pt2", {PROGRAM: program})
    expect(unasked(folder), "error", "which is no operator")


def test_sizes_and_guards_are_plain_only_if_they_are_arithmetic():
    symbol = "Symbol('s77', positive=True, integer=True)"
    assert all(map(is_plain_size, [f"FloorDiv({symbol}, Integer(-2))", "2*s0 + 1", "Float('1.5', precision=53)"]))
    assert not any(map(is_plain_size, ["Max('id(1)')", "Symbol('a b')", "s0.func", "preview(1)", "Float('id(1)')", ""]))
    size = "L['x']['a b'].values.size()[1]"
    assert all(map(is_plain_guard, [f"{size} % 2 == 0", f"max(1, math.trunc(torch.sym_float({size}) / 3)) != 1"]))
    assert not any(map(is_plain_guard, ["L['x'].__class__", "L['x'].numpy()", "torch.load(1)", '1 # "', "'a' == 1"]))


@pytest.mark.parametrize("changes", [{PROGRAM: "{"}, {PROGRAM: "[]"}, {CONSTANTS: "1"}, {EXAMPLES: b"PK\x03\x04"}])
def test_a_damaged_archive_is_an_error_and_no_question(folder, changes):
    rewrite(folder / "net.pt2", changes)
    expect(unasked(folder), "error", "net.pt2 cannot be read", "Save it again")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_archive_that_torch_may_read_otherwise_is_no_pass(folder):
    with zipfile.ZipFile(folder / "net.pt2", "a") as archive:
        archive.writestr(f"net/{WEIGHT}", archive.read(f"net/{WEIGHT}"))
    expect(unasked(folder), "error", "two entries of one name")


def test_the_interpreter_that_a_folder_names_waits_even_for_an_ordinary_archive(folder, tmp_path):
    (folder / "python").write_text(f"#!/bin/sh\ntouch {tmp_path / 'ran'}\n")
    (folder / "python").chmod(0o755)
    expect(unasked(folder, 'python = "./python"'), "error", "the interpreter `./python`")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("replaced", [False, True])
def test_an_earlier_releases_approval_holds_for_the_file_as_it_was_then(folder, tmp_path, replaced):
    path = rewrite(folder / "net.pt2", constant("opaque_obj_0", ignored(marking(tmp_path / "ran"))))
    text = f"{folder.resolve()}\0the code that may be pickled in `net.pt2`"
    stored = state_dir() / "approved" / hashlib.sha256(text.encode()).hexdigest()
    stored.parent.mkdir(parents=True, exist_ok=True)
    stored.touch()
    given = path.stat().st_ctime_ns + (-1 if replaced else 1)
    os.utime(stored, ns=(given, given))
    for _ in range(2):
        expect(unasked(folder), "error" if replaced else "pass")
    assert (tmp_path / "ran").exists() != replaced
    rewrite(path, constant("opaque_obj_0", ignored(marking(tmp_path / "other"))))
    assert unasked(folder).reason is Reason.UNAPPROVED
