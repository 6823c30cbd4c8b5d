import numpy as np
import onnx
import pytest
from PIL import Image

from configured import PAIR, TRUSTING, configure, expect, noise, only, twins
from paritop import commands
from paritop.inputs.tensor_files import read_tensor
from tiny import unary, write

IMAGE = "1,3,4,6"


async def fed(folder, text, shape="1,4"):
    """The inputs that a model gets under this configuration."""
    unary(folder / "net.onnx", shape=shape)
    configure(folder, text)
    sets = await commands.record(folder / "net.onnx", folder / "seen", "host", TRUSTING)
    return np.stack([onnx.numpy_helper.to_array(onnx.load_tensor(each / "input_0.pb")) for each in sets])


def photos(folder, count=3):
    (folder / "photos").mkdir()
    (folder / "photos/labels.txt").write_text("not an image")
    for index in range(count):
        pixels = np.random.default_rng(index).integers(0, 256, (9, 7, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"photos/{index}.png")


async def test_normal_times_ten_at_a_declared_shape(tmp_path):
    values = await fed(tmp_path, "inputs.x = { distribution = 'normal', scale = 10, shape = [2, 500] }", "N,M")
    assert values.shape == (8, 2, 500) and 9.5 < values.std() < 10.5


@pytest.mark.parametrize("kind", ["uniform", "integers"])
async def test_ranges(tmp_path, kind):
    values = await fed(tmp_path, f"inputs.x = {{ distribution = '{kind}', low = -255, high = 255 }}", "1,999")
    assert -255 <= values.min() < -254 and 254 < values.max() <= 255
    assert (values == values.round()).all() == (kind == "integers")


async def test_images_are_resized_reordered_and_scaled(tmp_path):
    Image.new("RGB", (20, 10), (10, 20, 30)).save(tmp_path / "a.PNG")
    text = "inputs.x = { images = '.', resize = [4, 6], channels = 'BGR', mean = [1, 2, 3], scale = 4, std = 2 }"
    values = await fed(tmp_path, text, "1,3,H,W")
    assert values.shape == (1, 1, 3, 4, 6) and values[0, 0, :, 0, 0].tolist() == [58, 36, 14]


@pytest.mark.parametrize("files", ["stack.npy", "rows.npy", "set.npz", "each/*.npy", "each/*.raw", "each/*.csv"])
async def test_files(tmp_path, files):
    values = noise(11, 1, 4)
    np.save(tmp_path / "stack.npy", values)
    np.save(tmp_path / "rows.npy", values[:, 0])
    np.savez(tmp_path / "set.npz", x=values, labels=np.arange(11))
    (tmp_path / "each").mkdir()
    for index, value in enumerate(values):
        np.save(tmp_path / f"each/{index}.npy", value[0])
        value.tofile(tmp_path / f"each/{index}.raw")
        np.savetxt(tmp_path / f"each/{index}.csv", value, delimiter=",")
    np.testing.assert_array_equal(await fed(tmp_path, f"inputs.x.files = '{files}'"), values)


GENERATOR = """
import numpy as np
def samples(seed):
    yield from ({"x": np.float32([n, -n, seed, 1])} for n in range(LAST))
"""


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("inputs.x = { distribution = 'uniform', low = -5, high = 5 }", "pass"),
        ("inputs.x = { distribution = 'normal', scale = 10 }", "fail"),
        ("inputs.x = { distribution = 'integers', low = -255, high = 255 }", "fail"),
        ("generator = 'few.py:samples'", "pass"),
        ("generator = 'many.py:samples'", "fail"),
        ("generator = 'none.py:samples'", "error"),
        ("generator = 'absent.py:samples'", "error"),
        ("inputs.x.files = 'absent/*.npy'", "error"),
        ("inputs.x.images = '.'", "error"),
        ("inputs.x.shape = [1, 5]", "error"),
    ],
)
def test_the_inputs_decide_whether_a_clip_shows(tmp_path, line, verdict):
    unary(tmp_path / "net.onnx", "Identity")
    write(tmp_path / "out.onnx", "(float[1,4] x) => (float[1,4] y) { y = Min(x, top) }", top=9.5)
    for name, last in (("none", 0), ("few", 10), ("many", 11)):
        (tmp_path / f"{name}.py").write_text(GENERATOR.replace("LAST", str(last)))
    expect(only(tmp_path, "probes = false\n" + PAIR + line), verdict)


def test_values_that_an_input_cannot_hold_are_an_error(tmp_path):
    for name in ("net", "out"):
        write(tmp_path / f"{name}.onnx", "(uint8[1,4] x) => (float[1,4] y) { y = Cast<to=1>(x) }")
    text = PAIR + "inputs.x = { distribution = 'integers', low = -255, high = 255 }"
    expect(only(tmp_path, text), "error", "uint8")


@pytest.mark.parametrize("source", ["images = 'photos', ", ""])
@pytest.mark.parametrize(("order", "verdict"), [("BGR", "pass"), ("RGB", "fail")])
def test_a_conversion_with_its_preprocessing_built_in(tmp_path, source, order, verdict):
    photos(tmp_path)
    unary(tmp_path / "net.onnx", shape=IMAGE)
    graph = f"""(uint8[{IMAGE}] x) => (float[{IMAGE}] y) {{
        f = Cast<to=1>(x) rgb = Gather<axis=1>(f, order) c = Sub(rgb, mean) s = Div(c, std) y = Tanh(s)
    }}"""
    write(tmp_path / "out.onnx", graph, order=[2, 1, 0], mean=128.0, std=64.0)
    text = PAIR + f"inputs.x = {{ {source}mean = 128, std = 64, converted = {{ channels = '{order}' }} }}"
    expect(only(tmp_path, text), verdict)


def test_top_1_agreement_is_over_the_whole_set(tmp_path):
    twins(tmp_path, np.float32([0.3, 0, 0, 0]))
    values = noise(40, 4)
    np.save(tmp_path / "set.npy", values)
    share = (np.tanh(values).argmax(1) == (np.tanh(values) + np.float32([0.3, 0, 0, 0])).argmax(1)).mean()
    assert share < 1
    expect(only(tmp_path, PAIR + "inputs.x.files = 'set.npy'"), "fail", f"top-1 agrees on {share:.1%} of 40 inputs")


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n0.25,3e1\n",
        "\ufeffsep=;\r\nLogits\r\nleft;right\r\n1,5;-2\r\n\r\n0,25;3e1\r\n",
        "1,5;-2;0,25;30",
        "[1.5,-2;0.25,30];",
    ],
)
def test_a_text_dump_as_a_spreadsheet_saves_it(tmp_path, text):
    (tmp_path / "out.csv").write_bytes(text.encode())
    assert read_tensor(tmp_path / "out.csv", "", "float32", (2, 2)).tolist() == [[1.5, -2], [0.25, 30]]
