import re
import shutil

import numpy as np
import pytest
from PIL import Image

from configured import HOST_ONLY, check, configure, noise, save_proto, verdicts
from paritop import UsageError, commands
from paritop.config.load import load
from tiny import BAD, digits_folder, unary

SETTING = re.compile(r"^# (?=\[\[\w+\]\]$|[\w.\"]+ = )", re.MULTILINE)


async def test_it_changes_no_verdict(tmp_path):
    shutil.copy(BAD, digits_folder(tmp_path) / 'net_"é" [1].tflite')
    unary(tmp_path / "alone/lonely.onnx", shape="7")
    unary(tmp_path / "case/model.onnx")
    save_proto(tmp_path / "case/test_data_set_0/input_0.pb", noise(1, 4))
    save_proto(tmp_path / "case/test_data_set_0/output_0.pb", np.tanh(noise(1, 4)))
    (tmp_path / "broken.onnx").write_text("")
    before = check(tmp_path, settings=HOST_ONLY)
    text = (await commands.init(tmp_path)).read_text()
    after = check(tmp_path, settings=HOST_ONLY)
    assert verdicts(after, "source", "converted") == verdicts(before, "source", "converted")
    assert after.unpaired == before.unpaired and "alone/lonely.onnx is unpaired" in text
    with pytest.raises(UsageError, match="exists already"):
        await commands.init(tmp_path)


async def test_its_comments_work_once_uncommented(tmp_path):
    text = (await commands.init(digits_folder(tmp_path))).read_text()
    (tmp_path / "photos").mkdir()
    for index in range(3):
        Image.fromarray(np.uint8(noise(16, 16, 3, seed=index) * 127 + 127)).save(tmp_path / f"photos/{index}.png")
    configure(tmp_path, SETTING.sub("", text))
    config = load(tmp_path)
    assert config.samples and config.target and config.pair[0].convert and config.pair[0].layouts
    assert verdicts(check(tmp_path, settings=HOST_ONLY), "target") == {"host": "pass", "no-xnnpack": "pass"}


async def test_in_an_empty_folder(tmp_path):
    await commands.init(tmp_path)
    assert not load(tmp_path).pair
