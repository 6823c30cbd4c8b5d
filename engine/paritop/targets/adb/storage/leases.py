"""How paritops that share a device keep from removing each other's files, and leave none of their own behind.

Each has a shell there, and a lease: a file named by that shell's process id, whose last line lists the folders in use.
A lease counts for as long as the shell lives. Whoever takes a lease writes it and then waits for removals under way.
Whoever removes announces that and then reads the leases. So one of the two always sees the other.

The shell sweeps when it starts and when it ends. A sweep removes every folder that is not marked as kept and is on no
line of a lease. The shell ends with its input, so the device tidies itself even if paritop is killed.
"""

from collections.abc import Iterable
from shlex import quote

from paritop.targets.adb.connection import device_connection
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.shell import PersistentShell
from paritop.targets.adb.storage.layout import DEVICE_ROOT, FILES, KEPT, LEASES, RUNS, SHELL_TAG, UNDO

_PRELUDE = f"""
alive() {{ pid=${{1##*/}}; grep -q {SHELL_TAG} "/proc/${{pid%%[!0-9]*}}/cmdline"; }}
ready() {{ [ -d {LEASES} ] || mkdir -p {LEASES}; }}
read_leases() {{ for lease in {LEASES}/*; do if alive "$lease"; then "$@" "$lease"; else rm -f "$lease"; fi; done; }}
leased() {{ read_leases tail -n 1; }}
ever_leased() {{ read_leases sort -u; }}
take() {{
    ready; echo "$*" >>{LEASES}/$$
    for mark in {LEASES}/*.removing; do while [ -e "$mark" ] && alive "$mark"; do sleep 0.1 || sleep 1; done; done
}}
remove_unless() {{
    ready; true >{LEASES}/$$.removing; held=" $(echo $($1)) "; shift
    for each; do case $held in *" ${{each##*/}} "*) ;; *) rm -rf "$each" "{KEPT}/${{each##*/}}";; esac; done
    rm -f {LEASES}/$$.removing
}}
sweep() {{
    set --
    for each in {FILES}/* {KEPT}/*; do
        [ ! -e "$each" ] || [ -e "{FILES}/${{each##*/}}" -a -e "{KEPT}/${{each##*/}}" ] || set -- "$@" "$each"
    done
    [ $# = 0 ] || remove_unless ever_leased "$@"
    for each in {RUNS}/*; do [ ! -e "$each" ] || alive "$each" || rm -rf "$each"; done
    for each in {UNDO}/*; do [ ! -e "$each" ] || alive "$each" || {{ sh "$each" </dev/null; rm -f "$each"; }}; done
}}
leave() {{ rm -f {LEASES}/$$ {LEASES}/$$.removing; sweep; }}
trap leave EXIT; trap '' HUP PIPE; trap exit TERM
chmod 700 {DEVICE_ROOT} {FILES} {LEASES} {RUNS}
leave
"""


def is_leased(name: str) -> str:
    """A shell condition, for another shell on the device, that holds while this folder is leased."""
    return f"grep -q {quote(name)} {LEASES}/* 2>/dev/null"


class StorageLeases:
    def __init__(self, connection: DeviceConnection) -> None:
        self._connection = connection
        self._shell = PersistentShell(connection, f"{SHELL_TAG}-lease", _PRELUDE)

    async def take(self, names: Iterable[str], then: str = "") -> str:
        """Lease these folders and no others, and return the output of a script that can rely on that."""
        return await self.ask(f"take {' '.join(map(quote, names))}\n{then}", "listing its files")

    async def held(self) -> set[str]:
        """The folders that any paritop has leased."""
        return set((await self.ask("leased", "listing its files")).split())

    async def remove(self, paths: Iterable[str]) -> None:
        """Remove these paths, except those that are leased."""
        await self.ask(f"remove_unless leased {' '.join(map(quote, paths))}", "removing old files")

    async def leave(self, first: str = "") -> None:
        """Run a script, end the lease if there is one, and sweep."""
        await self.ask(f"{first}\nleave", "removing models")

    async def ask(self, script: str, activity: str) -> str:
        self._connection.require_awake(activity)
        return await self._shell.ask(script, activity, device_connection.STALL_SECONDS)
