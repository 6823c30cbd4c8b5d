"""What LiteRT's GPU accelerator prints. Its API tells neither the adapter nor the operators that it leaves."""

import re
import sys
from contextlib import AbstractContextManager

from paritop.backends.shared.native_log import capturing_stderr

_ADAPTER = re.compile(r"Selected adapter: (.*?), arch=(.*)")
_REFUSED = re.compile(r"not supported by GPU delegate:\n(.*?)operations will run on the GPU", re.DOTALL)
_REFUSED_TYPE = re.compile(r"^(?:CUSTOM )?(\w+): \S", re.MULTILINE)
_LEFT = re.compile(r"(\d+) operations will run on the CPU")
_COMPLAINT = re.compile(r"^(?:ERROR: |E\d{4} .*?\] )(?:\[\S+\] )?+(?!Following|Failed to create)(.+)", re.MULTILINE)
"""Any error but the two that only sum up others."""
_DRIVER_ERROR = re.compile(
    r"(?:Validation error|Internal error|Out of memory): .*|Device (?:is )?lost.*", re.IGNORECASE
)


class GpuLog:
    text = ""

    def listening(self) -> AbstractContextManager[None]:
        """Add what the process prints meanwhile. Only its errors are passed on."""
        return capturing_stderr(self._add)

    def _add(self, printed: bytes) -> None:
        self.text += (text := printed.decode(errors="replace"))
        for line in (each for each in text.splitlines() if _COMPLAINT.match(each) or _DRIVER_ERROR.search(each)):
            sys.stderr.write(f"{line}\n")

    @property
    def adapter(self) -> tuple[str, bool]:
        """The adapter's name, and whether it is software."""
        found = _ADAPTER.search(self.text)
        return (found[1], "adapterType=CPU" in found[2]) if found else ("", False)

    @property
    def left_on_cpu(self) -> int:
        return sum(map(int, _LEFT.findall(self.text)))

    @property
    def refused_types(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_REFUSED_TYPE.findall("".join(_REFUSED.findall(self.text)))))

    @property
    def complaint(self) -> str:
        return found[1].strip().rstrip(".") if (found := _COMPLAINT.search(self.text)) else ""

    @property
    def driver_error(self) -> str:
        """The driver's first error, or "". After one, a run still returns, and leaves its outputs as they were."""
        return found[0].strip().rstrip(".") if (found := _DRIVER_ERROR.search(self.text)) else ""
