"""openvino_tokenizer.xml, a tokenizer as a model from texts to ids. Its operators come with openvino-tokenizers."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from paritop.backends.openvino.startup import ov
from paritop.core.tokenizer import Encode, Ids, Rival, TokenizerReading, Wrapping


def read_compiled(path: Path, source: Any, bare: Encode) -> TokenizerReading:
    """Read an openvino_tokenizer.xml.

    `source` is transformers' tokenizer, and `bare` gives a text's own tokens, which the model does not tell.
    """
    import openvino_tokenizers

    run = _runner(ov.Core().read_model(path))  # A core has its operators only if it is made after that import.
    wrapping = Wrapping.of(bare("the") or (), run("the"))

    def unwrapped(run: Callable[[str], Ids], wrapping: Wrapping) -> Encode:
        return lambda text: (ids := run(text))[len(wrapping.before) : len(ids) - len(wrapping.after)]

    def rivals(texts: Sequence[str]) -> Iterator[Rival]:
        fresh = _runner(openvino_tokenizers.convert_tokenizer(source, add_special_tokens=False))
        yield Rival("Convert the source's tokenizer again, with convert_tokenizer", fresh)

    return TokenizerReading(
        name=path.name,
        encode=unwrapped(run, wrapping),
        wrapping=wrapping if bare("the") == unwrapped(run, wrapping)("the") else None,
        rivals=rivals,
    )


def _runner(model: Any) -> Callable[[str], Ids]:
    compiled = ov.Core().compile_model(model, "CPU")
    return lambda text: tuple(compiled([text])["input_ids"][0].tolist())
