"""ncnn: a graph in a .param file of text, with its weights in a .bin file. pnnx leaves its own graph beside them."""

from paritop.formats.description import Format
from paritop.formats.runtimes.ncnn import NCNN

FORMAT = Format(
    name="ncnn",
    title="ncnn",
    runs_on=(NCNN,),
    conversion_order=80,
    only_converted_to=True,
    usually_made_from="pt2",
    suffixes=(".param",),
    companion_suffixes=(".bin",),
    lookalikes=r".*\.pnnx\.param",
    content_marker=b"7767517",
)
