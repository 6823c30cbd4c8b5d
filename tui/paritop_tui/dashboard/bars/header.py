"""The header: the overall answer, the counts, and what is being watched."""

from dataclasses import dataclass
from pathlib import PurePath

from rich.text import Text
from textual.reactive import reactive
from textual.widget import Widget

from paritop.results import Verdict
from paritop_tui.formatting.fit import elide, first_fitting, spread
from paritop_tui.formatting.tally import WORST_FIRST, StyledPhrase, VerdictTally
from paritop_tui.formatting.text import count, printable


@dataclass(frozen=True, kw_only=True)
class HeaderView:
    folder: str
    tally: VerdictTally | None = None
    """None until the first scan is over."""
    samples: tuple[int, ...] = ()
    """The distinct sample counts of the results, in order. Empty until the engine runs."""
    seed: int = 0
    paused: bool = False

    @property
    def title(self) -> str:
        """The title for the terminal's tab. The answer is first, since only the start may show."""
        answer = self.tally.overall().words.lower() if self.tally else "scanning"
        if self.tally and (failures := self.tally.verdicts[Verdict.FAIL]):
            answer = f"{failures} failing"
        return f"{answer} · paritop · {printable(PurePath(self.folder).name)}"


class HeaderBar(Widget):
    view: reactive[HeaderView | None] = reactive(None)

    def render(self) -> Text:
        if self.view is None:
            return Text()
        return Text("\n").join([_title(self.view, self.size.width), _answer(self.view.tally, self.size.width)])


def _title(view: HeaderView, width: int) -> Text:
    mode = (" PAUSED ", "badge.inconclusive") if view.paused else ("● watching", "accent")
    right = Text()
    if samples := view.samples:
        numbers = (f"{samples[0]}–" if len(samples) > 1 else "") + count(samples[-1], "sample")
        right = Text.assemble((f"  {numbers} · seed {view.seed}  ", "muted"), mode)
    name = Text.assemble(("pari", "bold"), ("top", "accent"), "  ")
    name.stylize("bold")
    return spread(name + elide(view.folder, width - name.cell_len - right.cell_len), right, width)


def _answer(tally: VerdictTally | None, width: int) -> Text:
    overall = tally.overall() if tally else StyledPhrase("SCANNING", "pending")
    line = Text.assemble((f" {overall.words} ", f"badge.{overall.style}"), "  ")
    if tally is None:
        return line
    counts = [Text(*phrase) for phrase in tally.counts()]
    line += first_fitting([Text(gap, "faint").join(counts) for gap in (" · ", " ")], width - line.cell_len)
    room = width - line.cell_len - 2
    return spread(line, _bar(tally, min(room, width // 3)) if room >= 12 else Text(), width)


def _bar(tally: VerdictTally, width: int) -> Text:
    """A bar with each verdict's share of the cells. One failure among hundreds still shows."""
    shares = {verdict.value: tally.verdicts[verdict] for verdict in WORST_FIRST}
    shares |= {"muted": tally.cancelled, "pending": tally.pending}
    total = sum(shares.values())
    if not total:
        return Text()
    lengths = {style: max(1, width * share // total) for style, share in shares.items() if share}
    lengths[max(lengths, key=lengths.__getitem__)] += width - sum(lengths.values())
    return Text.assemble(*(("━" * length, style) for style, length in lengths.items()))
