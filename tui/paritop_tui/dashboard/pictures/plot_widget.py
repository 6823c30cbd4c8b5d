"""One plot in its border."""

import asyncio

from rich.text import Text
from textual import work
from textual.content import Content
from textual.widget import Widget

from paritop_tui.dashboard.pictures.canvas import Canvas, Painter, PlotColours
from paritop_tui.figures.summary import TensorFigures


class PlotWidget(Widget, can_focus=True):
    """Draws on a thread, and keeps the last drawing until the next is ready."""

    ALLOW_SELECT = False
    DEFAULT_CSS = """
    PlotWidget {
        width: 1fr;
        height: 1fr;
        padding: 0 1;
        border: round $parity-faint;
        border-title-color: $foreground;
        border-subtitle-color: $parity-muted;
        text-wrap: nowrap;

        &:focus {
            border: round $accent;
        }

        &:focus:nocolor {
            border: heavy $accent;
        }
    }
    """

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number
        self._subject: tuple[Painter, TensorFigures] | None = None
        self._body = Text()

    @property
    def applies(self) -> bool:
        return self._subject is not None

    def show(self, painter: Painter | None, figures: TensorFigures | None) -> None:
        self._subject = (painter, figures) if painter and figures else None
        self._redraw()

    def render(self) -> Text:
        return self._body

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda _: self._redraw())

    def on_resize(self) -> None:
        self._redraw()

    def _redraw(self) -> None:
        if self._subject is None:
            self._body = Text()
        self._draw()

    @work(group="pictures", exclusive=True)
    async def _draw(self) -> None:
        if self._subject is None or not self.size.area:
            return
        painter, figures = self._subject
        canvas = Canvas(*self.size, PlotColours.of(self.app.get_css_variables(), self.app.no_color))
        title, self._body, captions = await asyncio.to_thread(painter, figures, canvas)
        caption = next((each for each in captions if len(each) <= canvas.width - 2), "")
        self.border_title, self.border_subtitle = Content(f"{self.number} {title}"), Content(caption)
        self.set_class(not self._body.no_wrap, "-words")
        self.refresh()
