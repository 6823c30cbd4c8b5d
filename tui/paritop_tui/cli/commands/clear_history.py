"""`paritop clear-history`: remove a folder's runs, notes and baselines from the history."""

from argparse import Namespace

from paritop.frontend import clear_history
from paritop_tui.cli import status
from paritop_tui.formatting.text import count, printable

_LISTED = 10


async def run(args: Namespace) -> int:
    """Clear the history, and name other folders that the user may have meant, since each has its own."""
    cleared = clear_history(args.folder)
    folder = cleared.folder
    if cleared.runs:
        print(printable(f"Cleared the history of {folder}: {count(cleared.runs, 'run')}."))
    else:
        print(printable(f"{folder} has no history."))
    inside = [each for each in cleared.others if each.is_relative_to(folder)]
    if others := inside or (() if cleared.runs else cleared.others):
        print("These folders have their own. Name one to clear it:")
        print(*(f"  {printable(str(each))}" for each in others[:_LISTED]), sep="\n")
        if len(others) > _LISTED:
            print(f"  and {len(others) - _LISTED} more")
    return status.OK
