"""How language and speech models are shown: their figures, their texts, and the choice of a quantization."""

import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console, Group

from decoder_results import LADDER, OTHER_FIGURES, decoder, sample
from paritop import Engine, Report, Settings
from paritop.results import TaskKind, WrittenTexts, WrittenToken
from paritop.values import Compared
from paritop_tui.dashboard.dialogs.changed_samples import ChangedSamplesDialog
from paritop_tui.dashboard.dialogs.written_panes import written_lines
from paritop_tui.dashboard.state.cell_state import CellState
from paritop_tui.dashboard.text.cell import AMPLE, TIMED, cell_text
from paritop_tui.dashboard.text.cell_metrics import metrics_of
from paritop_tui.dashboard.text.changes import step_between
from paritop_tui.dashboard.text.detail import describe_cell
from paritop_tui.dashboard.text.kl_plot import kl_plot
from paritop_tui.dashboard.text.trade_off_plot import trade_off_plot
from paritop_tui.dashboard.theme import THEME, rich_theme
from paritop_tui.figures import charts
from paritop_tui.figures.logits import summarise_logits
from paritop_tui.figures.trade_off import trade_off
from paritop_tui.formatting.distinct_names import telling_names
from paritop_tui.formatting.language import figure_rows
from paritop_tui.formatting.quality import measure_of
from paritop_tui.formatting.task import change_line
from paritop_tui.formatting.unbeaten import unbeaten
from paritop_tui.reports.files import write_reports
from paritop_tui.reports.terminal import report_lines

CONSOLE = Console(theme=rich_theme(THEME), width=78)
Q4 = decoder("Q4_K_M", 0.046, 105, changed=(sample("The capital of France is", " Paris|, a| city", " Paris|.\n| It"),))
AWKWARD = "\x1b[2J[b]<script>猫猫\u202e\ud800\ufffd\ufffe\t\r👩\u200d💻\ufe0f⟧`"


def plain(lines):
    return "\n".join(line.plain.rstrip() for line in lines)


def test_a_cell_has_kl_and_the_top_tokens_and_no_figure_that_misleads():
    assert cell_text(CellState(Q4), TIMED).plain == " ✓ pass   KL 0.046   87% top"
    assert cell_text(CellState(Q4), AMPLE).cell_len <= AMPLE
    assert {"KL", "same top", "perplexity"} <= set(metrics_of([Q4], "")) and "cosine" not in metrics_of([Q4], "")
    assert step_between(Q4, decoder("Q4_K_M", 0.1, 105), measure_of([Q4])).plain == "▼×2.2"


def test_the_detail_leads_with_kl_and_leaves_out_a_scripts_tensors(snapshot):
    with CONSOLE.capture() as capture:
        CONSOLE.print(Group(*describe_cell(Q4.cell, CellState(Q4), (), None, "", 78, airy=False)))
    text = re.sub(r"\x1b\[[0-9;]*m| +$", "", capture.get(), flags=re.MULTILINE)
    assert not re.search("cosine|top-1|step_ends", text)
    snapshot("language-detail", text)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (TaskKind.TRANSCRIPTION, {"WER": "41.7% → 125.0% of the words are wrong"}),
        (TaskKind.VOICE, {"spectra": "1.25 dB apart", "length": "-3.1%"}),
    ],
)
def test_speech_has_its_own_figures(kind, expected):
    assert dict(figure_rows(replace(Q4, task=replace(Q4.task, kind=kind, figures=OTHER_FIGURES[kind])))) == expected


def test_what_differs_is_marked_without_colour():
    (change,) = Q4.task.changed
    assert change_line(change) == "passage 1: Paris⟦, a city⟧ → Paris⟦.↵ It⟧"
    assert plain(written_lines(change, 60, 9, CONSOLE, whole=False)).splitlines()[:5] == [
        "prompt     The capital of France is",
        "",
        "source                       │ conversion",
        "Paris⟦, a city⟧              │ Paris⟦.↵",
        "                             │  It⟧",
    ]


def test_one_line_starts_shortly_before_the_difference():
    start = " one two three four five six seven eight"
    assert change_line(sample("", f"{start}| nine", start)).endswith("…six seven eight ⟦nine⟧ → …six seven eight")


def test_scripts_that_a_terminal_may_reorder_share_no_line():
    lines = plain(written_lines(sample("", "שלום| עולם", "שלום| لك"), 76, 9, CONSOLE, whole=False))
    assert lines.startswith("source     שלום ⟦עולם⟧\nconversion שלום ⟦لك⟧")


TOKENS = st.lists(st.builds(WrittenToken, text=st.text() | st.just(AWKWARD), differs=st.booleans()), max_size=9)


@given(TOKENS, TOKENS, st.text(), st.integers(30, 120))
def test_any_text_is_harmless_and_aligned(source, converted, prompt, width):
    written = WrittenTexts(source=source, converted=converted, reference=prompt[::-1])
    lines = written_lines(replace(Q4.task.changed[0], text=prompt, written=written), width, 12, CONSOLE, whole=False)
    assert all(line.cell_len <= width for line in lines)
    assert not re.search("[\x00-\x1f\x7f-\x9f\u200d\u202e\ufe0f\ud800-\udfff]", "".join(line.plain for line in lines))
    if "│" not in str((source, converted, prompt)):
        assert len({cell_len(line.plain.partition("│")[0]) for line in lines if "│" in line.plain}) <= 1


def test_the_plot_keeps_a_lone_peak_and_says_where_the_prompt_ends():
    kl = [0.001] * 1000
    kl[900], kl[10] = 2.0, math.nan
    assert plain(kl_plot(kl, 54, 3, prompt_tokens=501)).splitlines() == [
        "2.0┤×                                            █",
        "   │×" + "▁" * 44 + "█▁▁▁▁",
        "  0└───────── prompt ────────┴── written ── token 1000",
    ]
    assert kl_plot([1e-11, 3e-11], 52, 3) == []


@pytest.mark.parametrize("size", [(80, 24), (160, 48)], ids=["80x24", "160x48"])
async def test_all_of_a_long_sample_can_be_read(dashboard, models, size):
    long = sample("first " + "word " * 900 + "last", "a| b" + " c" * 2000 + " end", "a| d")
    task = replace(Q4.task, changed=(*Q4.task.changed, long))
    async with dashboard(models.folder, size) as viewer:
        await viewer.app.push_screen(ChangedSamplesDialog("net.gguf", task))
        await viewer.sees("The capital of France is", "Paris⟦.↵", "token 8")
        await viewer.press("down")
        await viewer.sees("last", "←→ scrolls")
        assert "prompt     first" not in viewer.text
        await viewer.press(*["right"] * 12)
        await viewer.sees("end⟧")
        await viewer.press("enter")
        await viewer.sees("prompt     first")


def test_kl_and_size_decide_which_files_nothing_beats():
    assert sorted(telling_names([each.converted for each in unbeaten(LADDER, len(LADDER)).values()])) == [
        "F16",
        "Q2_K",
        "Q4_K_M",
        "Q8_0",
    ]


@pytest.mark.parametrize("size", [(76, 6), (76, 12), (30, 6), (200, 18)])
def test_each_file_has_its_place_on_the_plot(size, snapshot):
    lines = trade_off_plot(trade_off(LADDER), unbeaten(LADDER, len(LADDER)), Q4.cell, *size)
    assert len(lines) == size[1] and all(line.cell_len <= size[0] for line in lines) and "Q4_K_M" in plain(lines)
    if size == (76, 12):
        snapshot("language-plot", plain(lines) + "\n")


def test_check_gives_a_table_to_choose_from(snapshot):
    snapshot("language-check", plain(report_lines(Report(results=LADDER))) + "\n")


async def test_every_report_has_the_figures_and_keeps_tokens_text(tmp_path):
    change = sample(AWKWARD, f"a|{AWKWARD}", "a| b", reference="said")
    results = (*LADDER[:2], replace(Q4, task=replace(Q4.task, changed=(change,))))
    async with Engine(tmp_path, Settings(devices=()), watch=False) as engine:
        await write_reports(
            engine, Report(results=results), {kind: tmp_path / kind for kind in ("html", "markdown", "junit")}
        )
    page, markdown = ((tmp_path / kind).read_text("utf-8") for kind in ("html", "markdown"))
    assert "<script>" not in page and "\x1b" not in page + markdown and "step_ends" not in page
    assert "a<mark> b</mark>" in page and ">said<" in page and page.count("<figcaption>KL by position") == 3
    assert "Size against KL" in page
    assert "| ✅ `llama-Q4_K_M.gguf` on `host` ★ | 0.046 | 87.0% | 20.94 | 60 t/s | 105.0 MB |" in markdown
    case = ElementTree.parse(tmp_path / "junit").find(".//testcase[@name='llama-Q4_K_M.gguf on host']")
    assert case.find("properties/property[@name='kl']").get("value") == "0.046"
    assert "perplexity 20.00 → 20.94 (+4.7%)" in case.findtext("system-out")


def test_logits_are_plotted_as_probabilities():
    source = np.tile(np.float32([np.log(0.75), np.log(0.25), *[-50] * 100]), (1, 3, 1))
    converted = source + 7
    converted[0, 1, :2] = converted[0, 1, 1::-1].copy()
    figures = summarise_logits(Compared(name="logits", source=source, converted=converted, channel_axis=1))
    assert figures.positions.kl == pytest.approx([0, np.log(3) / 2, 0], abs=1e-5) and figures.channels is None
    assert figures.max_abs == pytest.approx(np.log(3), abs=1e-4)
    assert charts.position_rows(figures.positions)[1] == ("2", "0.55", "0  75%", "≠", "1  75%")
    converted[0, 2, 5] = np.nan
    assert summarise_logits(Compared(name="logits", source=source, converted=converted, channel_axis=1)).broken == 1
