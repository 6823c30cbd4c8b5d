"""The command palette: whatever the keys do, found by its words."""

from collections.abc import Iterable
from functools import partial

from textual.binding import Binding
from textual.command import CommandPalette, DiscoveryHit, Hit, Hits, Provider
from textual.content import Content
from textual.screen import Screen

from paritop_tui.dashboard.key import key_display


def command_palette(screen: Screen[object], bindings: Iterable[Binding]) -> CommandPalette:
    """A command palette for these bindings, whose actions are looked up from `screen`."""
    commands = {f"{each.description}: {each.tooltip[0].lower()}{each.tooltip[1:]}": each for each in bindings}

    class BindingProvider(Provider):
        async def discover(self) -> Hits:
            for words, binding in commands.items():
                yield DiscoveryHit(_entry(binding, Content(words)), partial(run, binding), words)

        async def search(self, query: str) -> Hits:
            matcher = self.matcher(query)
            for words, binding in commands.items():
                if score := matcher.match(words):
                    yield Hit(score, _entry(binding, matcher.highlight(words)), partial(run, binding), words)

    async def run(binding: Binding) -> None:
        await screen.run_action(binding.action)

    return CommandPalette([BindingProvider])


def _entry(binding: Binding, words: Content) -> Content:
    return Content.assemble((f"{key_display(binding.key.split(',')[0]):<10}", "bold $accent"), words)
