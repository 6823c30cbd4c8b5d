"""What stands in for the matrix while the folder holds no models."""

from rich.text import Text
from textual.reactive import reactive
from textual.widget import Widget

from paritop_tui.formatting.formats import formats_text


class WelcomeMessage(Widget):
    scanned = reactive(False, layout=True)

    def render(self) -> Text:
        if not self.scanned:
            return Text.assemble(("Looking for models…", "muted"))
        return Text.assemble(
            ("No models here yet\n\n", "bold"),
            "Save a model and its conversions anywhere in this folder.\n",
            "They pair up by name, and are checked on every save.\n\n",
            ("  net.onnx\n", "accent"),
            ("  ├ ", "faint"),
            ("net_int8.onnx\n", "accent"),
            ("  └ ", "faint"),
            ("saved_model/net_float32.tflite\n\n", "accent"),
            f"{formats_text()}\n\n",
            ("To see it work first, press q and run ", "muted"),
            ("paritop demo", "bold"),
        )
