"""What an encoder and a decoder write, against transformers' `generate`."""

import jiwer
import numpy as np
import pytest
import soundfile

from data.support import colour_photos, with_data
from language import building
from language.building import FIRST, LAST, torch, transformers
from paritop.decoders.writing import Writing

LANGUAGES = {"<|en|>": 500, "<|de|>": 501, "<|hi|>": 502}
WHISPER = {"no_timestamps_token_id": 511, "suppress_tokens": list(range(100, 300)), "begin_suppress_tokens": [LAST, 7]}
MULTILINGUAL = WHISPER | {"is_multilingual": True, "lang_to_id": LANGUAGES}
MULTILINGUAL["task_to_id"] = {"transcribe": 505, "translate": 506}
BART = {"d_model": 32, "init_std": 0.5, "decoder_start_token_id": LAST, "forced_eos_token_id": None}
BART |= {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("whisper", MULTILINGUAL | {"forced_decoder_ids": [[1, None], [2, 505]]}),
        ("whisper", MULTILINGUAL | {"forced_decoder_ids": [[1, 502], [2, 506], [3, 511]]}),
        ("whisper", MULTILINGUAL | {"language": "de"}),
        ("whisper", MULTILINGUAL | {"language": "<|hi|>", "task": "translate"}),
        ("whisper", MULTILINGUAL),
        ("whisper", WHISPER | {"is_multilingual": False, "forced_decoder_ids": [[1, 511]]}),
        ("t5", {"decoder_start_token_id": 0}),
        ("bart", {"decoder_start_token_id": LAST, "forced_bos_token_id": FIRST, "bad_words_ids": [[5]]}),
        ("bart", {"decoder_start_token_id": LAST, "min_length": 6, "eos_token_id": list(range(2, 400))}),
    ],
)
def test_it_writes_what_generate_does(kind, settings):
    sizes = BART if kind == "bart" else building._SIZES[kind]
    config = transformers.AutoConfig.for_model(kind, **building._IDS | sizes)
    torch.manual_seed(0)
    auto = transformers.AutoModelForSpeechSeq2Seq if kind == "whisper" else transformers.AutoModelForSeq2SeqLM
    model = auto.from_config(config).eval()
    settings = {"decoder_start_token_id": FIRST, "eos_token_id": LAST, "pad_token_id": 0} | settings
    model.generation_config = transformers.GenerationConfig(**settings)
    content = torch.randn(1, 80, 200) if kind == "whisper" else torch.arange(3, 12)[None]
    writing, written = Writing.of(settings, 12, is_encoded=True), []
    while not writing.is_over(written):
        tokens = torch.tensor([[settings["decoder_start_token_id"], *written]])
        logits = model(content, decoder_input_ids=tokens).logits[0, -1].detach().numpy()
        written.append(writing.choose(logits, len(written)))
    count = 12 - len(writing.opening) * (kind == "whisper")
    found = model.generate(content, max_new_tokens=count, return_dict_in_generate=True)
    assert found["sequences"][0, 1:].tolist() == written


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    original = building.source(folder / "original", "whisper")
    settings = MULTILINGUAL | {"decoder_start_token_id": FIRST, "eos_token_id": LAST, "max_length": 32}
    transformers.GenerationConfig(**settings).save_pretrained(original)
    building.optimum(original, folder / "export")
    return folder


def test_the_word_error_rates_are_those_of_plain_code(whisper):
    original, heard = whisper / "original", []
    model, tokenizer = building.load(original), transformers.PreTrainedTokenizerFast.from_pretrained(original)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(original)
    for at in range(3):
        wave = np.float32(np.sin(np.arange(16000) ** (1 + at / 10) / 9) / 2)
        soundfile.write(whisper / f"{at}.wav", wave, 16000, "FLOAT")
        features = extractor(wave, sampling_rate=16000, return_tensors="pt").input_features
        heard.append(tokenizer.decode(model.generate(features)[0], skip_special_tokens=True))
    plain = [" ".join(each.split()) for each in jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])(heard)]
    said = [" ".join(["well", *(word for word in each.split() if word.isascii() and word.isalpha())]) for each in plain]
    (whisper / "speech.tsv").write_text("path\ttext\n" + "".join(f"{at}.wav\t{said[at]}\n" for at in range(3)))
    result = with_data(whisper, "speech.tsv")
    assert result.passed and (result.task.kind, result.task.agreement) == ("transcription", 1)
    assert result.task.figures["source_wer"] == result.task.figures["converted_wer"] == jiwer.wer(said, plain)


def test_data_of_another_kind_is_named(whisper):
    colour_photos(whisper / "photos")
    result = with_data(whisper, "photos")
    assert result.verdict == "inconclusive" and "photos holds pictures, and this model takes sounds" in result.message
