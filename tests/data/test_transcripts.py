"""Sounds with transcripts, and a CTC model that hears one character in each sample of a wave."""

import json

import jiwer
import numpy as np
import pytest
import soundfile

from configured import expect
from data.support import in_fp16, with_data
from paritop.config.schema import Columns, TaskTolerance
from paritop.data.data_set import DataFiles, DataItem
from paritop.data.loading import load_data
from paritop.data.vocabulary import Vocabulary
from paritop.tasks.transcription import TranscriptionScorer
from paritop.verdict.task_rule import judge_task
from tiny import write

LETTERS = "_|ABCDEHLORTW"
GRAPH = """(float[1,n] input_values) => (float[1,n,13] logits) {
    tall = Unsqueeze(input_values, last) gaps = Sub(tall, levels) far = Abs(gaps) logits = Neg(far)
}"""


def listener(folder, rows):
    """Each row is what can be heard, and its transcript."""
    in_fp16(
        write(folder / "model.onnx", GRAPH, last=[2], levels=np.float32(np.arange(13) / 16)), folder / "model_fp16.onnx"
    )
    (folder / "config.json").write_text('{"architectures": ["Wav2Vec2ForCTC"], "pad_token_id": 0}')
    (folder / "vocab.json").write_text(json.dumps({letter: at for at, letter in enumerate(LETTERS)}))
    for at, (heard, _) in enumerate(rows):
        soundfile.write(folder / f"{at}.wav", [LETTERS.index(each) / 16 for each in heard], 16000, "FLOAT")
    (folder / "speech.tsv").write_text("path\ttext\n" + "".join(f"{at}.wav\t{row[1]}\n" for at, row in enumerate(rows)))


def test_a_ctc_model_gives_word_error_rates(tmp_path):
    listener(tmp_path, [("HHEL_LO|WORLLD", "Hello, world!"), ("_THE|BELL|", "The bell."), ("A|CAT", "A cat")] * 4)
    result = with_data(tmp_path, "speech.tsv")
    assert (result.verdict, result.headline, result.task.kind) == ("pass", "WER +0.0", "transcription")
    assert result.task.figures["source_wer"] == result.task.figures["converted_wer"] == pytest.approx(1 / 6)


def test_transcripts_of_other_sounds_are_doubted(tmp_path):
    listener(tmp_path, [("HEL_LO|WORLD", "a cat"), ("A|CAT", "hello world")] * 6)
    expect(with_data(tmp_path, "speech.tsv"), "inconclusive", "no better than chance")


def scored(rows):
    """Each row has the transcript, and what each model hears."""
    scorer = TranscriptionScorer(Vocabulary(lambda ids: "".join(map(chr, ids)), 0))
    for at, (said, *heard) in enumerate(rows):
        scorer.add_tokens(at, DataItem(str(at), 0, transcript=said), [list(map(ord, each)) for each in heard])
    return *scorer.result(), scorer.too_few_samples


def test_the_words_that_differ_are_marked():
    rows = [
        ("The cat sat.", "The cat, sat down.", "the hat sat down"),
        ("Go on", "Go on", ""),
        ("你好吗", "你好吗", "你好马"),
    ]
    task, _, _ = scored(rows)
    errors = jiwer.wer(["the cat sat", "go on", "你 好 吗"], ["the hat sat down", "", "你 好 马"])
    assert (task.figures["source_wer"], task.figures["converted_wer"]) == (1 / 8, errors)
    written = task.changed[0].written
    assert [each.text for each in (*written.source, *written.converted) if each.differs] == [" cat,", " hat"]
    assert (written.reference, task.changed[0].position) == ("The cat sat.", 1)


def test_one_transcript_that_never_ends_counts_in_full():
    right = "one two three four five"
    _, tallies, _ = scored([(right, right, right)] * 199 + [(right, right, "one " * 400)])
    assert tallies.scores[0].share == pytest.approx(0.601)


@pytest.mark.parametrize(
    ("better", "worse", "same", "verdict"),
    [
        (0, 0, 10, "pass"),
        (4, 4, 2, "inconclusive"),
        (80, 80, 40, "pass"),
        (0, 2, 8, "inconclusive"),
        (10, 90, 100, "fail"),
    ],
)
def test_the_word_error_rate_is_held_against_the_sources(better, worse, same, verdict):
    right, wrong = "one two three four five", "one two tree for five"
    rows = [(right, wrong, right)] * better + [(right, right, wrong)] * worse + [(right, right, right)] * same
    assert judge_task(*scored(rows)[:2], TaskTolerance()).verdict == verdict


def test_silence_proves_nothing():
    assert "needs 20 words" in scored([("", "Thank you.", "Thank you.")] * 50)[2]


@pytest.mark.parametrize(
    ("table", "text", "named"),
    [
        ("validated.tsv", 'client_id\tpath\tsentence\tup_votes\n1\ta.wav\t"Hi," she said\t2\n', "validated.tsv"),
        ("metadata.csv", 'file_name,transcription\nclips/a.wav,"""Hi,"" she said"\n', "metadata.csv"),
        ("metadata.jsonl", '{"file_name": "clips/a.wav", "text": "\\"Hi,\\" she said"}\n', ""),
    ],
)
def test_the_usual_tables_of_speech(tmp_path, table, text, named):
    (tmp_path / table).write_text(text)
    files = [tmp_path / table, *[tmp_path / "clips/a.wav"] * (not named)]
    (tmp_path / "clips").mkdir()
    data = load_data(DataFiles(tmp_path / named, tuple((each, ()) for each in files)), Columns(), frozenset())
    assert [(each.content, each.transcript) for each in data.items] == [(tmp_path / "clips/a.wav", '"Hi," she said')]


def test_a_hyphen_is_no_error():
    task, _, _ = scored([("A well known fact", "A well-known fact.", "A well - known\u2014fact")])
    assert (task.figures["source_wer"], task.figures["converted_wer"], task.agreement) == (0, 0, 1)
