"""A tokenizer's fault fails a conversion whose outputs agree."""

import shutil

import pytest

import paritop
from configured import configure
from data.support import sentiment
from history.test_privacy import kept
from paritop.tokenizing.pool import TokenizerPool
from tokenizing.support import edit

SECRET = "diagnosis"
TARGETS = (
    '[[pair]]\nsource = "source/onnx/model.onnx"\nconverted = "*/*/copy.onnx"\n[[target]]\nname = "one"\nthreads = 1'
)


@pytest.fixture
def asked(monkeypatch):
    functions, ask = [], TokenizerPool.ask
    monkeypatch.setattr(TokenizerPool, "ask", lambda *given: functions.append(given[1]) or ask(*given))
    return functions


def test_it_fails_on_every_target_and_keeps_the_users_text_private(tmp_path, asked, private_world):
    folder = tmp_path / "models"
    model, _ = sentiment(folder / "source")
    for name in ("same", "lower", "private"):
        shutil.copytree(folder / "source", folder / name, ignore=shutil.ignore_patterns("*.onnx"))
        shutil.copy(model, folder / name / "onnx/copy.onnx")
    replacing = {"type": "Replace", "pattern": {"String": SECRET}, "content": "bad"}
    edit(folder / "private/tokenizer.json", lambda saved: saved.update(normalizer=replacing))
    edit(folder / "lower/tokenizer.json", lambda saved: saved["model"]["vocab"].update(good=3, great=2))
    (folder / "lines.txt").write_text(f"good film\nawful {SECRET}\n")
    configure(folder, TARGETS)
    results = paritop.check(folder, paritop.Settings(devices=(), data=folder / "lines.txt")).results
    found = {(each.converted.split("/")[0], each.target): each for each in results if "copy" in each.converted}
    assert len(found) == 6 and asked == ["compare"] * 2
    for (name, _), result in found.items():
        assert (result.verdict, result.reason) == (("pass", None) if name == "same" else ("fail", "tokenizer"))
        assert not result.first_divergence and SECRET not in result.message
    assert "'good'=2 in the source, and 'good'=3 in tokenizer.json" in found["lower", "one"].message
    assert f"'awful {SECRET}' is" in found["private", "host"].findings[0].evidence
    assert "splits text in another way" in kept(private_world) and SECRET not in kept(private_world)
