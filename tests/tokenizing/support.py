"""Small tokenizers of each kind, and their GGUF forms as llama.cpp's converter writes them."""

import io
import json
from importlib import resources

import msgspec
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from paritop.data.model_card import files_beside
from paritop.tokenizing.files import TokenizerFiles
from paritop.verdict.evidence import TokenizerEvidence

transformers = pytest.importorskip("transformers", reason="needs the transformers extra")

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LINES = resources.files("paritop.decoders").joinpath("passages.txt").read_text().splitlines()
LINES += ["In 2024 it was 12345678, Café"] * 9


def edit(path, change):
    if path.suffix != ".json":
        return path.write_text(change(path.read_text()))
    content = json.loads(path.read_text()) if path.exists() else {}
    change(content)
    path.write_text(json.dumps(content))


def bytes_kind(folder):
    """GPT-2's split, after Qwen's NFC."""
    own = Tokenizer(models.BPE())
    own.normalizer, own.decoder = normalizers.NFC(), decoders.ByteLevel()
    own.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    settings = {"special_tokens": SPECIAL, "initial_alphabet": alphabet, "show_progress": False}
    own.train_from_iterator(LINES, trainers.BpeTrainer(vocab_size=500, **settings))
    named = {"bos_token": SPECIAL[1], "eos_token": SPECIAL[2], "chat_template": TEMPLATE}
    transformers.PreTrainedTokenizerFast(tokenizer_object=own, **named).save_pretrained(folder)
    edit(folder / "generation_config.json", lambda table: table.update(bos_token_id=1, eos_token_id=[2, 3]))
    return folder


def pieces_kind(folder):
    """Llama's, with nothing but a SentencePiece model."""
    library, written = pytest.importorskip("sentencepiece", reason="needs the transformers extra"), io.BytesIO()
    settings = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    library.SentencePieceTrainer.train(
        sentence_iterator=iter(LINES), model_writer=written, vocab_size=500, model_type="bpe", minloglevel=2, **settings
    )
    folder.mkdir()
    (folder / "tokenizer.model").write_bytes(written.getvalue())
    settings = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "legacy": True}
    template = "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }}{% endfor %}"
    edit(folder / "tokenizer_config.json", lambda table: table.update(settings, chat_template=template))
    return folder


def words_kind(folder):
    """BERT's, with nothing but a vocab.txt."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "hello", *letters, *(f"##{each}" for each in letters)]
    folder.mkdir()
    (folder / "vocab.txt").write_text("\n".join(words) + "\n")
    edit(folder / "tokenizer_config.json", lambda table: table.update(tokenizer_class="BertTokenizer"))
    return folder


def gguf_of(folder, path, **changes):
    """Only a vocabulary. A change is to a key under `tokenizer.`: a value, a function of the old one, or None."""
    gguf = pytest.importorskip("gguf", reason="needs the gguf extra")
    pytest.importorskip("llama_cpp", reason="needs the gguf extra")
    writer, auto = gguf.GGUFWriter(path, "llama"), transformers.AutoTokenizer.from_pretrained(folder)
    tokens = auto.convert_ids_to_tokens(range(len(auto)))
    kinds = [gguf.TokenType.CONTROL if each in auto.get_added_vocab() else gguf.TokenType.NORMAL for each in tokens]
    if has_pieces := (folder / "tokenizer.model").exists():
        tokens, scores, kinds = zip(*gguf.SentencePieceVocab(folder).all_tokens(), strict=True)
        writer.add_token_scores(scores)
    writer.add_tokenizer_model("llama" if has_pieces else "gpt2")
    writer.add_tokenizer_pre("default" if has_pieces else "gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=not has_pieces).add_to_gguf(writer, quiet=True)
    for name, change in changes.items():
        old = writer.kv_data[0].pop(key := f"tokenizer.{'ggml.' * (name != 'chat_template')}{name}", None)
        if (new := change(old.value) if callable(change) else change) is not None:
            writer.add_key_value(key, new, old.type if old else gguf.GGUFValueType.BOOL)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.close()
    return path


def files_of(path):
    return TokenizerFiles((str(path),), "", True) if path.is_file() else TokenizerFiles.of(None, files_beside([path]))


def compared(ask, source, converted, *texts):
    return msgspec.convert(ask.tokenizer("compare", [files_of(source), files_of(converted)], texts), TokenizerEvidence)
