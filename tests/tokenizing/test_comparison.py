"""Each fault of a tokenizer is found and named, and what a right exporter does is none."""

import json
import shutil
from pathlib import Path

import pytest

from paritop.tokenizing.versions import in_version_1
from paritop.verdict.evidence import TokenizerEvidence
from tokenizing.support import TEMPLATE, bytes_kind, compared, edit, gguf_of, pieces_kind, transformers, words_kind

WHOLE, SETTINGS, CHAT = "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    kinds = {"bytes": bytes_kind, "pieces": pieces_kind, "words": words_kind}
    return {name: make(tmp_path_factory.mktemp(name) / "source") for name, make in kinds.items()}


def saved_again(source, folder):
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


def words_of(found):
    return f"{found.fault.message}. {found.fault.evidence}. {found.fault.fix}"


def swapped(tokens):
    return [*tokens[:300], tokens[301], tokens[300], *tokens[302:]]


@pytest.mark.parametrize("kind", ["bytes", "pieces", "words"])
def test_a_tokenizer_that_transformers_saved_again_is_right(ask, sources, tmp_path, kind):
    assert compared(ask, sources[kind], saved_again(sources[kind], tmp_path / "export")) == TokenizerEvidence()


def test_a_file_of_version_2_is_its_like_in_version_1(ask, tmp_path):
    for name in ("source", "export"):
        (tmp_path / name).mkdir()
        shutil.copy(Path(__file__).parents[1] / "data/saved_tokenizers/bytes.json", tmp_path / name / WHOLE)
        edit(tmp_path / name / SETTINGS, lambda table: table.update(tokenizer_class="PreTrainedTokenizerFast"))
    (older := tmp_path / "source" / WHOLE).write_text(json.dumps(in_version_1(json.loads(older.read_bytes()))))
    assert compared(ask, tmp_path / "source", tmp_path / "export") == TokenizerEvidence()


FOLDER_FAULTS = {
    "lower-cases text": ("bytes", WHOLE, lambda saved: saved.update(normalizer={"type": "Lowercase"})),
    "keeps capitals": ("words", SETTINGS, lambda saved: saved.update(do_lower_case=False)),
    "splits the added token '<tool>'": ("bytes", WHOLE, lambda saved: saved["added_tokens"].pop()),
    "has lost 1 of 240 merges": ("bytes", WHOLE, lambda saved: saved["model"]["merges"].pop()),
    "has other merges": ("bytes", WHOLE, lambda saved: saved["model"]["merges"].reverse()),
    "cannot be loaded from tokenizer.json": ("bytes", WHOLE, lambda saved: saved["model"]["vocab"].pop("Ġthe")),
    "The id 5 is 'the' in": ("words", WHOLE, lambda saved: saved["model"]["vocab"].update(the=6, hello=5)),
    "'Cafe\u0301 A\u030a n\u0303o' is": ("bytes", WHOLE, lambda saved: saved.update(normalizer=None)),
    "turns tokens into another text": ("bytes", WHOLE, lambda saved: saved.update(decoder=None)),
    "adds no first token": ("words", WHOLE, lambda saved: saved.update(post_processor=None)),
    "joins two texts": ("words", WHOLE, lambda saved: saved["post_processor"]["pair"][3]["Sequence"].update(type_id=0)),
    "add_bos_token in tokenizer_config.json to true": ("pieces", SETTINGS, lambda it: it.update(add_bos_token=False)),
    "add_eos_token in tokenizer_config.json to false": ("bytes", SETTINGS, lambda it: it.update(add_eos_token=True)),
    "genai_config.json names": ("bytes", "genai_config.json", lambda it: it.update(model={"eos_token_id": 0})),
    "does not at '<tool>'=3": ("bytes", "generation_config.json", lambda it: it.update(eos_token_id=2)),
    "has lost the chat template": ("bytes", CHAT, lambda _: ""),
    "For one message, the source": ("bytes", CHAT, lambda text: text.replace("add_generation_prompt", "true")),
    "For a system message": ("bytes", CHAT, lambda text: text.replace("messages", "messages if m.role != 'system'")),
    "writes a second first token": ("pieces", CHAT, lambda text: "{{ bos_token }}" + text),
    "unsafe": ("bytes", CHAT, lambda _: "{{ messages.__class__.__name__ }}"),
}


@pytest.mark.parametrize("words", FOLDER_FAULTS)
def test_a_fault_in_a_folder_is_named(ask, sources, tmp_path, words):
    kind, name, change = FOLDER_FAULTS[words]
    edit(saved_again(sources[kind], tmp_path / "export") / name, change)
    assert words in words_of(compared(ask, sources[kind], tmp_path / "export"))


def test_a_fault_that_transformers_passes_over_is_found_in_the_file(ask, sources, tmp_path):
    """It builds BERT's normalizer from its class, and other runtimes read the file's."""
    export = saved_again(sources["words"], tmp_path / "export")
    edit(export / WHOLE, lambda saved: saved["normalizer"].update(lowercase=False))
    assert transformers.AutoTokenizer.from_pretrained(export).encode("Hello") == [2, 6, 3]
    assert "'[UNK]'=1 'w'=29" in compared(ask, sources["words"], export).fault.evidence


def test_a_rewritten_template_is_right_as_far_as_it_was_tried(ask, sources, tmp_path):
    export = saved_again(sources["bytes"], tmp_path / "export")
    (export / CHAT).write_text("{# A comment #}" + TEMPLATE.replace("{{ ", "{{"))
    assert compared(ask, sources["bytes"], export) == TokenizerEvidence()
    (export / CHAT).write_text(TEMPLATE.replace("m.role", "m['role']"))
    found = compared(ask, sources["bytes"], export)
    assert not found.fault and "rewritten" in found.gaps[0].what


def test_the_code_of_a_tokenizer_is_never_run(ask, sources, tmp_path):
    export = saved_again(sources["bytes"], tmp_path / "export")
    (export / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit(export / SETTINGS, lambda it: it.update(auto_map={"AutoTokenizer": ["own.Own", None]}, tokenizer_class="Own"))
    assert compared(ask, sources["bytes"], export) == TokenizerEvidence() and not (tmp_path / "ran").exists()


def test_what_cannot_be_read_is_never_passed_over(ask, sources, tmp_path):
    export = saved_again(sources["bytes"], tmp_path / "export")
    (export / "openvino_tokenizer.xml").touch()
    (export / SETTINGS).write_text("{")
    settings, compiled = compared(ask, sources["bytes"], export).gaps
    assert settings.next_step and "openvino_tokenizer.xml" in compiled.what
    (export / WHOLE).write_text("{")
    assert compared(ask, export, sources["bytes"]).gaps[0].next_step


@pytest.mark.parametrize(("kind", "note"), [("bytes", "such as 'Cafe\u0301"), ("pieces", "such as ' leading'")])
def test_what_no_gguf_could_do_otherwise_is_a_note(ask, sources, tmp_path, kind, note):
    found = compared(ask, sources[kind], gguf_of(sources[kind], tmp_path / "model.gguf"), " my cafe\u0301")
    assert not found.fault and not found.gaps
    assert note in found.notes[0] and "1 of 1 of your texts" in found.notes[-1] and " my " not in str(found)


GGUF_FAULTS = {
    "Set tokenizer.ggml.add_bos_token to false": ("bytes", {"add_bos_token": True}),
    "Set tokenizer.ggml.add_bos_token to true": ("pieces", {"add_bos_token": False}),
    "Set tokenizer.ggml.add_eos_token to false": ("pieces", {"add_eos_token": True}),
    "Set tokenizer.ggml.pre to 'gpt-2' in place of 'qwen2'": ("bytes", {"pre": "qwen2"}),
    "Set tokenizer.ggml.pre to 'gpt-2' in place of 'llama-bpe'": ("bytes", {"pre": "llama-bpe"}),
    "Set tokenizer.ggml.pre to 'gpt-2' in place of 'none'": ("bytes", {"pre": None}),
    "Set tokenizer.ggml.add_space_prefix to true": ("pieces", {"add_space_prefix": False}),
    "Set tokenizer.ggml.eos_token_id to '<|im_end|>'=2": ("bytes", {"eos_token_id": 0}),
    "=11, and the source": ("bytes", {"eos_token_id": None}),
    "names another first token": ("bytes", {"bos_token_id": 0}),
    "2 ids differ": ("bytes", {"tokens": swapped}),
    "has lost 40 of 240 merges": ("bytes", {"merges": lambda merges: merges[:200]}),
    "other scores": ("pieces", {"scores": swapped}),
    "splits the added token '<tool>'": ("bytes", {"token_type": lambda kinds: [*kinds[:3], kinds[9], *kinds[4:]]}),
    "has lost the chat template": ("bytes", {"chat_template": None}),
    "chat template differs": ("bytes", {"chat_template": TEMPLATE.replace("assistant", "model")}),
}


@pytest.mark.parametrize("words", GGUF_FAULTS)
def test_a_fault_in_a_gguf_is_named(ask, sources, tmp_path, words):
    kind, changes = GGUF_FAULTS[words]
    assert words in words_of(compared(ask, sources[kind], gguf_of(sources[kind], tmp_path / "model.gguf", **changes)))


def test_one_gguf_is_held_against_another(ask, sources, tmp_path):
    first, same = (gguf_of(sources["bytes"], tmp_path / f"{name}.gguf") for name in "ab")
    assert compared(ask, first, same) == TokenizerEvidence()
    assert (
        "add_bos" in compared(ask, first, gguf_of(sources["bytes"], tmp_path / "c.gguf", add_bos_token=True)).fault.fix
    )
