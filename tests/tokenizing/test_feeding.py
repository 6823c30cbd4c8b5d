"""Texts and chats are fed as AutoTokenizer gives them."""

import json

import pytest

from paritop.config.schema import Columns, SharedOptions
from paritop.core.tensors import TensorSpec
from paritop.data.data_set import UnreadableSampleError
from paritop.data.model_card import ModelCard, files_beside
from paritop.data.preprocessing.feeder import FeedRequest, InputSlot
from paritop.data.preprocessing.texts import text_feeder
from paritop.data.tables import read_table
from paritop.errors import MismatchError
from paritop.tokenizing.text_tokenizer import TextTokenizer
from tokenizing.support import bytes_kind, edit, files_of, gguf_of, pieces_kind, transformers, words_kind

TEXT = "The Café  opened in 2024"
CHAT = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hello"}]


def fed(ask, folder, rows, length="n"):
    (table := folder.with_name("data.jsonl")).write_text("\n".join(map(json.dumps, rows)))
    specs = (TensorSpec(name=name, dtype="int64", shape=(1, length)) for name in ("input_ids", "attention_mask"))
    slots, data = [InputSlot([spec], spec.shape, None) for spec in specs], read_table(table, Columns())
    card = ModelCard.read(files_beside([folder]), {}, ask)
    feeder = text_feeder(FeedRequest(data, slots, card, SharedOptions(), False))
    return [{name: each[0].tolist() for name, each in feeder.read(item).tensors.items()} for item in data.items]


def two_files(folder):
    transformers.AutoTokenizer.from_pretrained(bytes_kind(folder)).backend_tokenizer.model.save(str(folder))
    (folder / "tokenizer.json").unlink()
    edit(folder / "tokenizer_config.json", lambda it: it.update(tokenizer_class="GPT2Tokenizer", add_bos_token=True))
    return folder


def overridden(folder):
    """Its tokenizer.json lower-cases, and its settings say not to."""
    transformers.AutoTokenizer.from_pretrained(words_kind(folder)).save_pretrained(folder)
    edit(folder / "tokenizer_config.json", lambda it: it.update(do_lower_case=False))
    return folder


def in_python(folder):
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({each: at for at, each in enumerate(["<unk>", *"|Theoi"])}))
    edit(folder / "tokenizer_config.json", lambda it: it.update(tokenizer_class="Wav2Vec2CTCTokenizer"))
    return folder


@pytest.mark.parametrize("make", [bytes_kind, pieces_kind, words_kind, two_files, overridden, in_python])
def test_the_ids_are_those_of_transformers(ask, tmp_path, make):
    folder = make(tmp_path / "source")
    assert fed(ask, folder, [TEXT])[0]["input_ids"] == transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)


def test_a_fixed_length_is_padded_and_cut_on_the_tokenizers_sides(ask, tmp_path):
    folder = words_kind(tmp_path / "source")
    edit(folder / "tokenizer_config.json", lambda it: it.update(padding_side="left", truncation_side="left"))
    short, long = fed(ask, folder, ["the", "a b c the hello"], 4)
    assert short == {"input_ids": [0, 2, 5, 3], "attention_mask": [0, 1, 1, 1]} and long["input_ids"] == [2, 5, 6, 3]


@pytest.mark.parametrize("make", [bytes_kind, pieces_kind])
def test_messages_go_through_the_chat_template(ask, tmp_path, make):
    folder, answered = make(tmp_path / "source"), [*CHAT, {"role": "assistant", "content": "Hi"}]
    apply = transformers.AutoTokenizer.from_pretrained(folder).apply_chat_template
    found = fed(ask, folder, [{"messages": CHAT, "prompt": "Hello"}, {"messages": answered}])
    assert [each["input_ids"] for each in found] == [
        apply(CHAT, add_generation_prompt=True).input_ids,
        apply(answered).input_ids,
    ]
    with pytest.raises(UnreadableSampleError, match="no list of objects"):
        fed(ask, folder, [{"messages": [1]}])


def test_chats_need_a_template(ask, tmp_path):
    with pytest.raises(MismatchError, match="no chat template"):
        fed(ask, words_kind(tmp_path / "source"), [{"messages": CHAT}])


def test_a_gguf_feeds_its_own_tokens(ask, tmp_path):
    folder = pieces_kind(tmp_path / "source")
    auto, files = transformers.AutoTokenizer.from_pretrained(folder), files_of(gguf_of(folder, tmp_path / "model.gguf"))
    own = TextTokenizer(files, ask.tokenizer)
    assert (ids := own.encode([TEXT]).ids) == auto.encode(TEXT)
    assert (own.decode(ids), own.decode(ids, special=False)) == (f"<s> {TEXT}", f" {TEXT}")
    assert TextTokenizer(files, ask.tokenizer, 3).encode([TEXT]).ids == ids[:3]
    assert own.chat(CHAT) == auto.apply_chat_template(CHAT, tokenize=False)
