"""Which folder each export is paired with, and which files are one export. No test here runs a model."""

import importlib.util
import json
import shutil
from unittest import mock

import pytest

from configured import HOST_ONLY, WARM, check, expect, only, verdicts
from language import building
from paritop import UsageError
from paritop.core.paths import copy_hashed
from paritop.engine import folder_of_pair
from paritop.live.planning.models_folder import ModelsFolder
from paritop.live.single_pass import single_pass
from paritop.workspace import catalog
from paritop.workspace.catalog import ModelCatalog
from tiny import unary

MERGED, FIRST, LATER, ENCODER = "decoder_model_merged", "decoder_model", "decoder_with_past_model", "encoder_model"


def quantize(path, name):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(path, path.with_name(name))


def fine_tune(original, folder, seed):
    """As LoRA leaves it: only some kernels differ, by less than four bits round."""
    model = building.load(original)
    building.torch.manual_seed(seed)
    for name, weights in model.named_parameters():
        if "_proj" in name:
            weights.data += 0.05 * weights.std() * building.torch.randn_like(weights)
    shutil.copytree(original, folder)
    model.save_pretrained(folder)
    return folder


def gguf_of(folder, path, kind):
    """Enough of a GGUF file to be read."""
    gguf = pytest.importorskip("gguf", reason="needs the gguf extra")
    pytest.importorskip("llama_cpp", reason="needs the gguf extra")
    path.parent.mkdir(exist_ok=True)
    writer, names = gguf.GGUFWriter(path, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    writer.add_context_length(512), writer.add_block_count(2), writer.add_head_count(4), writer.add_embedding_length(64)
    for name, weights in building.load(folder).state_dict().items():
        stored = gguf.GGMLQuantizationType[kind if weights.ndim > 1 else "F32"]
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(weights.numpy(), stored), raw_dtype=stored)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    base = building.source(root / "base", hidden_size=128, intermediate_size=256)
    for seed, name in enumerate("ab"):
        building.optimum(fine_tune(base, root / name, seed), root / f"{name}-onnx")
    quantize(root / "a-onnx/model.onnx", "model_int8.onnx")
    building.source(root / "other", seed=1, hidden_size=128, intermediate_size=256)
    building.source(root / "small")
    t5 = building.source(root / "t5", "t5")
    building.optimum(t5, root / "t5-onnx"), building.optimum(t5, root / "t5-onnx", merged=False)
    return root


@pytest.fixture
def lay(made, tmp_path):
    def lay(places):
        for place, name in places.items():
            (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
            if (made / name).is_dir():
                shutil.copytree(made / name, tmp_path / place, dirs_exist_ok=True)
            else:
                shutil.copy(made / name, tmp_path / place)
        return tmp_path

    return lay


@pytest.fixture
def planned(monkeypatch):
    """The plan of a folder, on warm workers. Its Hugging Face folders are left asleep."""
    monkeypatch.setattr(ModelCatalog, "wake", lambda self, names: False)
    monkeypatch.setattr("paritop.live.single_pass.HostWorkers", lambda: WARM.workers)

    async def read(folder):
        async with single_pass(folder, HOST_ONLY):
            return folder.plan

    return lambda folder: WARM.runner.run(read(folder if isinstance(folder, ModelsFolder) else ModelsFolder(folder)))


def sources(plan):
    return {pair.converted: pair.source for pair in plan.rows}


def unchecked(plan):
    return {each.path: each.reason for each in plan.unpaired if each.is_conversion}


def parts(plan):
    return {pair.converted.split("/")[-1]: [e.split("/")[-1] for e in row.parts[1]] for pair, row in plan.rows.items()}


def test_each_fine_tune_gets_its_own_exports_whatever_they_are_called(lay, planned, made):
    folder = lay({"base": "base", "a": "a", "b": "b", "b-onnx": "a-onnx", "a-onnx": "b-onnx"})
    gguf_of(made / "a", folder / "b-Q4_0.gguf", "Q4_0"), gguf_of(made / "b", folder / "a-Q4_0.gguf", "Q4_0")
    building.genai(made / "b", folder / "int4", "int4")
    plan = planned(folder)
    of_a = dict.fromkeys(["b-onnx/model.onnx", "b-onnx/model_int8.onnx", "b-Q4_0.gguf"], "a")
    assert sources(plan) == of_a | dict.fromkeys(["a-onnx/model.onnx", "a-Q4_0.gguf", "int4/model.onnx"], "b")
    assert [(each.path, each.is_conversion) for each in plan.unpaired] == [("base", False)]


@pytest.mark.parametrize("source", [".", "a"])
def test_each_precision_inside_is_compared_with_the_folder_itself(lay, planned, source):
    files = {f"{source}/onnx/{name}": f"a-onnx/{name}" for name in ("model.onnx", "model_int8.onnx")}
    folder = lay({source: "a", f"{source}/checkpoint-9": "a", f"{source}/checkpoint-5": "b", **files})
    assert sources(planned(folder)) == {name.removeprefix("./"): source for name in files}


@pytest.mark.parametrize("with_config", [True, False])
def test_wrong_weights_are_paired_all_the_same(lay, planned, with_config):
    folder = lay({"other": "other", "small": "small", "export": "b-onnx"})
    if not with_config:
        (folder / "export/config.json").unlink()
    assert sources(planned(folder)) == {"export/model.onnx": "other"}


def test_a_wrong_key_is_paired_all_the_same(lay, planned):
    folder = lay({"a": "a", "export": "a-onnx"})
    (folder / "export/config.json").write_text(json.dumps({"model_type": "gpt2", "hidden_size": 8, "vocab_size": 9}))
    assert set(sources(planned(folder)).values()) == {"a"}


def test_an_export_of_another_fine_tune_does_not_pass_in_the_folder_that_ships_it(lay, planned):
    ((pair, row),) = planned(lay({"a": "a", "b": "b", "a/onnx": "b-onnx"})).rows.items()
    assert pair.source == "a" and "nearer to those of b" in row.notes[0]


def test_an_export_of_another_size_is_not_passed_over(lay, planned):
    plan = planned(lay({"small": "small", "small/onnx": "a-onnx", "beside": "b-onnx"}))
    assert unchecked(plan).keys() == {"small/onnx/model.onnx", "beside/model.onnx"}


def test_a_tie_is_settled_by_the_line_that_it_gives(lay, planned):
    folder = lay({"one": "b", "two": "b", "export": "b-onnx"})
    plan = planned(folder)
    assert not plan.rows
    (folder / "paritop.toml").write_text(unchecked(plan)["export/model.onnx"].partition("paritop.toml: ")[2])
    assert sources(planned(folder)) == {"export/model.onnx": "one"}


def test_of_equal_weights_the_configuration_decides(lay, planned):
    folder = lay({"one": "b", "two": "b", "export": "b-onnx"})
    config = json.loads((folder / "one/config.json").read_text())
    (folder / "one/config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    assert sources(planned(folder)) == {"export/model.onnx": "two"}


@pytest.mark.parametrize("damaged", ["config.json", "model.safetensors"])
def test_a_damaged_folder_is_still_the_source(lay, planned, damaged):
    folder = lay({"a": "a", "export": "a-onnx"})
    (folder / "a" / damaged).write_text("version https://git-lfs")
    assert set(sources(planned(folder)).values()) == {"a"}


def test_gguf_files_with_no_folder_find_their_float_sibling(made, tmp_path, planned):
    kinds = {"x": ("a", "F16"), "y": ("b", "BF16"), "z": ("b", "F32"), "y-Q4": ("a", "Q4_0"), "x-Q8": ("b", "Q8_0")}
    for name, (source, kind) in kinds.items():
        gguf_of(made / source, tmp_path / f"{name}.gguf", kind)
    gguf_of(made / "small", tmp_path / "x-Q4.gguf", "Q4_0")
    plan = planned(tmp_path)
    assert sources(plan).items() >= {"y-Q4.gguf": "x.gguf", "x-Q8.gguf": "z.gguf", "y.gguf": "z.gguf"}.items()
    assert [*unchecked(plan)] == ["x-Q4.gguf"]


def seq2seq(lay, names, source="t5"):
    """Each file has the bytes of its role, whatever its precision is called."""
    files = {f"onnx/{role}{tag}.onnx": f"t5-onnx/{role}.onnx" for role, tags in names.items() for tag in tags}
    return lay(files | ({source: "t5"} if source else {}))


def test_no_file_of_an_export_is_left_out(lay, planned):
    names = {MERGED: ["", "_q4", "_q4f16"], FIRST: [""], LATER: ["", "_uint8"], ENCODER: ["", "_q4", "_fp16"]}
    folder = seq2seq(lay, names)
    for name in ("openvino_tokenizer", "openvino_detokenizer"):
        (folder / f"onnx/{name}.xml").write_text("<net >")
    plan = planned(folder)
    expected = {
        MERGED: [ENCODER],
        f"{MERGED}_q4": [f"{ENCODER}_q4"],
        f"{MERGED}_q4f16": [ENCODER],
        FIRST: [ENCODER, LATER],
        f"{LATER}_uint8": [FIRST, ENCODER],
        f"{ENCODER}_fp16": [MERGED],
    }
    assert parts(plan) == {f"{name}.onnx": [f"{each}.onnx" for each in own] for name, own in expected.items()}
    assert not plan.unpaired and not any(row.problem for row in plan.rows.values())


def test_a_broken_encoder_is_not_replaced_by_that_of_another_precision(lay, planned):
    folder = seq2seq(lay, {MERGED: ["", "_q4"], ENCODER: ["", "_q4"]})
    (folder / f"onnx/{ENCODER}_q4.onnx").write_text("cut")
    assert parts(planned(folder))[f"{MERGED}_q4.onnx"] == [f"{ENCODER}_q4.onnx"]


def test_a_missing_part_is_named(lay, planned):
    problems = [row.problem for row in planned(seq2seq(lay, {MERGED: [""], LATER: [""]})).rows.values()]
    assert "needs its encoder" in problems[0] and "takes the prompt is missing" in problems[1]


def test_with_no_folder_the_files_pair_one_by_one(lay, planned):
    plan = planned(seq2seq(lay, {MERGED: ["", "_quantized"], ENCODER: ["", "_quantized"]}, source=""))
    assert sources(plan) == {f"onnx/{name}_quantized.onnx": f"onnx/{name}.onnx" for name in (MERGED, ENCODER)}
    assert not any(parts(plan).values())


@pytest.mark.parametrize(
    ("source", "converted", "expected"),
    [
        ("t5", "onnx", {MERGED: ENCODER, f"{MERGED}_q4": f"{ENCODER}_q4"}),
        ("t5", f"onnx/{MERGED}_q4.onnx", {f"{MERGED}_q4": f"{ENCODER}_q4"}),
        ("t5", f"onnx/{ENCODER}_q4.onnx", {f"{ENCODER}_q4": f"{MERGED}_q4"}),
        ("t5-onnx", "onnx", {MERGED: ENCODER, f"{MERGED}_q4": f"{ENCODER}_q4"}),
    ],
)
def test_both_sides_can_be_named_by_their_folders(lay, planned, monkeypatch, source, converted, expected):
    lay({"t5-onnx": "t5-onnx"})
    monkeypatch.chdir(seq2seq(lay, {MERGED: ["", "_q4"], ENCODER: ["", "_q4"]}))
    plan = planned(folder_of_pair(source, converted))
    assert parts(plan) == {f"{name}.onnx": [f"{part}.onnx"] for name, part in expected.items()} and not plan.unpaired
    own = {(pair.source, *row.parts[0]) for pair, row in plan.rows.items()}
    assert own == {("t5",) if source == "t5" else (f"t5-onnx/{MERGED}.onnx", f"t5-onnx/{ENCODER}.onnx")}


def test_a_conversion_with_weights_beside_it_is_not_taken_for_its_folder(lay, planned, monkeypatch):
    monkeypatch.chdir(lay({"a": "a", "export": "b-onnx", "export/model.safetensors": "a/model.safetensors"}))
    assert sources(planned(folder_of_pair("a", "export"))) == {"export/model.onnx": "a"}


def test_a_folder_with_no_weights_is_no_source(lay, monkeypatch):
    monkeypatch.chdir(lay({"a/config.json": "a/config.json", "export": "a-onnx"}))
    with pytest.raises(UsageError, match="Hugging Face folder with its safetensors"):
        folder_of_pair("a", "export")


def test_checkpoints_are_not_copied_or_loaded_and_leave_the_status_alone(lay, monkeypatch):
    folder = lay({f"run/checkpoint-{at}": "a" for at in range(3)})
    unary(folder / "net.onnx"), unary(folder / "net_opt.onnx")
    (folder / "run/checkpoint-1/model.safetensors").write_text("cut")
    copied = []
    monkeypatch.setattr(catalog, "copy_hashed", lambda file, to: copied.append(file.name) or copy_hashed(file, to))
    report = check(folder, settings=HOST_ONLY)
    assert (report.exit_status, len(report.unpaired), sorted(copied)) == (0, 1, ["net.onnx", "net_opt.onnx"])


def test_a_quantized_folder_is_a_conversion_that_goes_unchecked(lay, planned):
    folder = lay({"a": "a", "awq": "a", "export": "a-onnx"})
    config = json.loads((folder / "a/config.json").read_text())
    (folder / "awq/config.json").write_text(json.dumps(config | {"quantization_config": {"bits": 4}}))
    plan = planned(folder)
    assert set(sources(plan).values()) == {"a"} and [*unchecked(plan)] == ["awq"]


def test_a_declared_export_hides_no_other_that_shares_a_file(lay, planned):
    folder = seq2seq(lay, {MERGED: [""], ENCODER: ["", "_fp16"]})
    (folder / "paritop.toml").write_text(f'pair = [{{ source = "t5", converted = "onnx/{ENCODER}_fp16.onnx" }}]')
    assert parts(planned(folder)).keys() == {f"{MERGED}.onnx", f"{ENCODER}_fp16.onnx"}


def test_a_missing_shard_is_named(lay):
    folder = lay({"a/config.json": "a/config.json", "a/model-00001-of-00002.safetensors": "a/model.safetensors"})
    lay({"a/model.onnx": "a-onnx/model.onnx"})
    with mock.patch("paritop.workspace.catalog.ABANDONED_SECONDS", 0):
        expect(only(folder, settings=HOST_ONLY), "error", "a lacks model-00002-of-00002.safetensors")


def test_without_the_extra_files_that_pair_with_each_other_keep_their_verdicts(lay, monkeypatch):
    real = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "transformers" else real(name))
    folder = lay({".": "a", "model.onnx": "a-onnx/model.onnx", "model_opt.onnx": "a-onnx/model.onnx", "last": "a"})
    report = check(folder, settings=HOST_ONLY)
    assert (verdicts(report, "source", "converted"), report.exit_status) == (
        {("model.onnx", "model_opt.onnx"): "pass"},
        0,
    )
    assert any("[transformers]" in note for note in report.results[0].notes)
    (folder / "model_opt.onnx").unlink()
    report = check(folder, settings=HOST_ONLY)
    assert (verdicts(report), report.exit_status) == ({"model.onnx": "skipped"}, 3)
