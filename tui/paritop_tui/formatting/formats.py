"""The sentence that says which formats paritop reads."""

import textwrap

from paritop import frontend

_WIDTH = 60


def formats_text() -> str:
    """The sentence, wrapped to fit a narrow panel."""
    return textwrap.fill(f"Reads {frontend.list_formats()}, and recordings in test_data_set_N folders.", _WIDTH)
