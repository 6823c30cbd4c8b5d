"""Tables and labels as people save and type them."""

import csv
import io

import pytest

from paritop.config.schema import Columns
from paritop.data.data_set import DataItem, DataKind, DataSet
from paritop.data.labels import ClassNames, class_labels
from paritop.data.tables import read_table
from paritop.errors import ModelError

ROWS = [("good, on the whole", "positive"), ("café; awful", "negative")]


def table(tmp_path, content, name="reviews.csv", encoding="utf-8", **columns):
    (tmp_path / name).write_bytes(content.encode(encoding))
    return read_table(tmp_path / name, Columns(**columns))


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.csv", 'text,label\n"good, on the whole",positive\ncafé; awful,negative\n', [2, 3]),
        ("a.CSV", '\ufeffText , LABEL\r\n"good, on the whole", positive\r\n\r\n,\r\ncafé; awful,negative', [2, 5]),
        ("a.csv", 'Reviews, March;\n;\nlabel;text\npositive;good, on the whole\nnegative;"café; awful"\n', [4, 5]),
        ("a.csv", "sep=|\nid|text|label|\n1|good, on the whole|positive|\n2|café; awful|negative|\n", [3, 4]),
        ("a.tsv", "sentence\tlabel\ngood, on the whole\tpositive\ncafé; awful\tnegative\n", [2, 3]),
        (
            "a.jsonl",
            '{"text": "good, on the whole", "label": "positive"}\n\n{"label": "negative", "Text": "caf\\u00e9; awful"}',
            [1, 3],
        ),
    ],
)
def test_every_way_to_save_a_table_gives_the_same_samples(tmp_path, name, text, lines):
    found = table(tmp_path, text, name)
    assert [(*item.content, item.label) for item in found.items] == ROWS and not found.unreadable
    assert [item.name for item in found.items] == [f"{name}:{line}" for line in lines]


def test_a_text_may_span_lines_and_a_bad_row_costs_only_itself(tmp_path):
    found = table(tmp_path, 'text,label\n"two\nlines",1\na, b,0\n,1\n"never, closed\nfine,1\n')
    assert [(item.name, item.content) for item in found.items] == [
        ("reviews.csv:2", ("two\nlines",)),
        ("reviews.csv:7", ("fine",)),
    ]
    assert [each.split(": ")[0] for each in found.unreadable] == [f"reviews.csv:{line}" for line in (4, 5, 6)]


@pytest.mark.parametrize("strays", [(1, 11), (0, 12), (4, 5), (3, 6)])
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("a.csv", "{text},{label}"),
        ("a.csv", "{label};{text}"),
        ("a.csv", "{id},{text},{label}"),
        ("a.tsv", "{text}\t{label}"),
        ("a.tsv", "{id}\t{text}"),
    ],
)
def test_two_stray_quotes_lose_no_rows(tmp_path, name, layout, strays):
    texts = [f"review {at}" for at in range(13)]
    texts[strays[0]], texts[strays[1]] = '"the best of times', 'a screen of 5"'
    rows = [{"id": at, "text": text, "label": ("bad", "good")[at % 2]} for at, text in enumerate(texts)]
    header = {key: key for key in rows[0]}
    found = table(tmp_path, "".join(layout.format(**row) + "\n" for row in (header, *rows)), name)
    assert [item.content[0] for item in found.items] == texts and not found.unreadable
    assert [item.label for item in found.items] == [row["label"] * ("label" in layout) for row in rows]


@pytest.mark.parametrize(
    "texts",
    [
        ["one", '"two', "three", "four", 'five"'],
        ["one", 'he said, "go', 'and then stop"', "four", "five"],
        ["one, and more", '"two', 'three"', "four", "five"],
        ["one", "two", "a good, review", "four"],
    ],
)
def test_one_column_keeps_every_line(tmp_path, texts):
    assert [item.content[0] for item in table(tmp_path, "\n".join(["text", *texts])).items] == texts


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("width", [1, 2])
def test_what_a_csv_writer_wrote_is_read_as_written(tmp_path, delimiter, width):
    texts = ["Well, yes\nand no; really", 'a "so-called"\n\nfilm, in 3,5 acts', '"', "plain"]
    rows, written = [[text, "good"][:width] for text in texts], io.StringIO()
    csv.writer(written, delimiter=delimiter).writerows([["text", "label"][:width], *rows])
    assert [[*item.content, item.label][:width] for item in table(tmp_path, written.getvalue()).items] == rows


def test_lines_that_may_be_rows_of_their_own_are_named(tmp_path):
    found = table(tmp_path, 'text\none\n"two\nthree"\nfour\n')
    assert len(found.items) == 3 and "Lines 3 to 4 are one sample" in found.notes[0]


def test_one_long_column_with_commas(tmp_path):
    """Time that grows with the square of the rows would be minutes here."""
    texts = [f"well, review {at}" for at in range(60_000)]
    assert [item.content[0] for item in table(tmp_path, "\n".join(["text", *texts])).items] == texts


def test_paths_are_from_the_table(tmp_path):
    found = table(tmp_path, "file,class\nclips\\a.WAV,3\n")
    assert (found.kind, found.items[0].content) == (DataKind.SOUNDS, tmp_path / "clips/a.WAV")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("text,review,label\na,b,1", "text and review"),
        ("text,label,class\na,1,1", "label and class"),
        ("body,stars\na,1", "no header that paritop knows: line 1 has body, stars"),
        ("text,text\na,b", "text and text"),
    ],
)
def test_an_ambiguous_column_is_named(tmp_path, text, words):
    with pytest.raises(ModelError, match=f"reviews.csv .*{words}.*columns = "):
        table(tmp_path, text)


def test_columns_settles_it(tmp_path):
    (item,) = table(tmp_path, "Body,title,Stars\na,b,1", text=("title", "body"), label="stars").items
    assert (item.content, item.label) == (("b", "a"), "1")


def test_another_encoding_is_refused_with_the_step(tmp_path):
    with pytest.raises(ModelError, match=r"reviews.csv is not UTF-8.*CSV UTF-8"):
        table(tmp_path, "text\ncafé", encoding="cp1252")


def labels(names, *labelled, folders=False):
    items = [
        DataItem(f"t:{at}", at, folders=(label,)) if folders else DataItem(f"t:{at}", at, label)
        for at, label in enumerate(labelled)
    ]
    found, *_ = class_labels(DataSet(name="t", kind=DataKind.TEXTS, items=items), ClassNames(names, 3))
    return list(found.values())


def test_a_label_is_a_name_a_synonym_or_a_number():
    names = ["tabby, tabby cat", "Sea Lion", "crane"]
    assert labels(names, "TABBY", "tabby cat", "sea_lion", "2", "1.0", "1,0") == [0, 0, 1, 2, 1, 1]
    assert labels(names, "n03", "n01", "n02", folders=True) == [2, 0, 1]
    assert labels(names, "holiday", "work", folders=True) == []
    assert labels(["1", "2", "0"], "0") == [2]


@pytest.mark.parametrize("names", [("red", "blue"), ()])
def test_train_and_val_are_no_classes(names):
    items = [
        DataItem(f"{part}/{name}", 0, folders=(part, name)) for part in ("train", "val") for name in ("red", "blue")
    ]
    found, *_ = class_labels(DataSet(name="t", kind=DataKind.PICTURES, items=items), ClassNames(names, 2))
    assert list(found.values()) == ([0, 1, 0, 1] if names else [1, 0, 1, 0])


@pytest.mark.parametrize(
    ("label", "words"), [("crane", r"may be class 1 \(crane\) or 2"), ("dog", "is none of"), ("3", "from 0 to 2")]
)
def test_a_doubtful_label_is_named_with_its_line(label, words):
    with pytest.raises(ModelError, match=f"t:1: the label {label} .*{words}"):
        labels(["cat", "crane", "crane"], "cat", label)
