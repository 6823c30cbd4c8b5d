"""How paritops that share a device keep from removing each other's files.

Each has a shell there, and a lease: a file named by that shell's process id, whose last line lists the folders in use.
A lease counts for as long as the shell lives. Whoever takes a lease writes it and then waits for removals under way.
Whoever removes announces that and then reads the leases. So one of the two always sees the other.
"""

from collections.abc import Iterable
from shlex import quote

from paritop.targets.adb.connection import device_connection
from paritop.targets.adb.connection.device_connection import DeviceConnection
from paritop.targets.adb.connection.shell import PersistentShell

_TAG = "paritop-lease"
_FUNCTIONS = f"""
trap 'rm -f "$leases/$$" "$leases/$$.removing"' EXIT; trap '' HUP PIPE; umask 022
alive() {{ pid=${{1##*/}}; grep -q {_TAG} "/proc/${{pid%.removing}}/cmdline"; }}
ready() {{ [ -d "$leases" ] || mkdir -p "$leases"; }}
leased() {{ for lease in "$leases"/*; do if alive "$lease"; then tail -n 1 "$lease"; else rm -f "$lease"; fi; done; }}
take() {{
    ready; echo "$*" >>"$leases/$$"
    for mark in "$leases"/*.removing; do while [ -e "$mark" ] && alive "$mark"; do sleep 0.1 || sleep 1; done; done
}}
remove() {{
    ready; true >"$leases/$$.removing"; held=" $(echo $(leased)) "
    for each; do case $held in *" ${{each##*/}} "*) ;; *) rm -rf "$each";; esac; done
    rm -f "$leases/$$.removing"
}}
"""


class StorageLeases:
    def __init__(self, connection: DeviceConnection, folder: str) -> None:
        self._connection = connection
        self._shell = PersistentShell(connection, _TAG, f"leases={quote(folder)}{_FUNCTIONS}")

    async def take(self, names: Iterable[str], then: str) -> str:
        """Lease these folders and no others, and return the output of a script that can rely on that."""
        return await self.ask(f"take {' '.join(map(quote, names))}\n{then}", "listing its files")

    async def held(self) -> set[str]:
        """By anyone."""
        return set((await self.ask("leased", "listing its files")).split())

    async def remove(self, paths: Iterable[str]) -> None:
        """Except those that are leased."""
        await self.ask(f"remove {' '.join(map(quote, paths))}", "removing old files")

    async def ask(self, script: str, activity: str) -> str:
        self._connection.require_awake(activity)
        return await self._shell.ask(script, activity, device_connection.STALL_SECONDS)
