"""One module for each command, with `async def run(args) -> int`. Only the one that runs is imported."""
