"""ExecuTorch programs. Their weights may lie beside them, in a .ptd file."""

from paritop.formats.description import Format
from paritop.formats.runtimes.executorch import EXECUTORCH

FORMAT = Format(
    name="pte",
    title="ExecuTorch",
    runs_on=(EXECUTORCH,),
    conversion_order=70,
    only_converted_to=True,
    usually_made_from="pt2",
    suffixes=(".pte",),
    companion_suffixes=(".ptd",),
    identifier=(4, b"ET"),
)
