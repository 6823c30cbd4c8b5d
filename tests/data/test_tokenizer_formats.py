"""The files were saved by tokenizers 1.0.1, which also gave these ids."""

import json
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from paritop.tokenizing.versions import in_version_1

IDS = {
    "wordpiece": [1, 7, 35, 3, 18, 39, 31, 32, 2, 37, 40, 22, 2],
    "bytes": [64, 220, 261, 258, 257, 263, 127, 102, 260, 220, 264, 70],
    "unigram": [1, 3, 8, 14, 13, 4, 17, 23, 21, 2, 7, 10, 6, 3, 18, 5, 20, 2],
}


@pytest.mark.parametrize("name", IDS)
def test_a_file_of_version_2_gives_the_same_ids_in_version_1(name):
    saved = json.loads((Path(__file__).parent / "saved_tokenizers" / f"{name}.json").read_bytes())
    tokenizer = Tokenizer.from_str(json.dumps(in_version_1(saved)))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    assert list(tokenizer.encode_batch([("a  cat's café", "the dog")])[0].ids) == IDS[name]
