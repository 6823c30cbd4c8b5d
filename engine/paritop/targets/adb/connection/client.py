"""adbutils, without its habit of running `adb start-server` on the terminal whenever a connection fails."""

from typing import Any

from adbutils import AdbClient, AdbConnection, AdbError, AdbTimeout

__all__ = ["AdbError", "AdbTimeout", "QuietClient"]

_READ_SECONDS = 30.0


class _QuietConnection(AdbConnection):  # type: ignore[misc]
    def _safe_connect(self) -> Any:
        return self._create_socket()


class QuietClient(AdbClient):  # type: ignore[misc]
    def make_connection(self, timeout: float | None = None) -> AdbConnection:
        connection = _QuietConnection(self.host, self.port)
        connection.conn.settimeout(min(timeout or _READ_SECONDS, _READ_SECONDS))
        return connection
