"""GGUF files. Of a split model the first file stands for all, and its backend reports the others as companions."""

from paritop.formats.description import Format
from paritop.formats.runtimes.llama_cpp import LLAMA_CPP

FORMAT = Format(
    name="gguf",
    title="GGUF",
    runs_on=(LLAMA_CPP,),
    conversion_order=90,
    only_converted_to=True,
    usually_made_from="hugging_face",
    suffixes=(".gguf",),
    lookalikes=r".*-(?!00001)\d{5}-of-\d{5}\.gguf|(.*[-_.])?imatrix\.gguf",
    keeps_name=r".*-00001-of-\d{5}\.gguf",
    holds_tokenizer=True,
    identifier=(0, b"GGUF"),
)
