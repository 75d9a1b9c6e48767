"""Prefect's temporary server. Prefect's own launcher imports the whole server first, and only then starts it."""

import atexit
import os
import socket
import subprocess
import sys
from contextlib import suppress
from threading import Thread

from boxplace.imports import quick_imports

_STOP_S = 5


class TemporaryServer:
    """It starts on its imports at once, but touches no database before `serve`. It ends with this process."""

    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:  # Requests wait in its queue until they are served.
            self.api_url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
                stdin=subprocess.PIPE,
                bufsize=0,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # After Ctrl-C it has yet to record how the run ended.
            )
        self._is_serving = False
        atexit.register(self.stop)

    def serve(self) -> None:
        if self._process.stdin and not self._is_serving:
            self._is_serving = True
            with suppress(BrokenPipeError):  # The first request finds that out.
                self._process.stdin.write(b"\n")

    def stop(self) -> None:
        if self._process.stdin and self._is_serving:
            self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_S)
        self._process.kill()
        self._process.wait()


def _serve(listener: socket.socket) -> None:
    with quick_imports():
        import uvicorn
        from prefect.server.api.server import create_app

        if not sys.stdin.readline():
            return
        server = uvicorn.Server(uvicorn.Config(create_app(ephemeral=True), log_level="error", lifespan="on"))

    def stop_with_the_parent() -> None:
        sys.stdin.read()
        server.should_exit = True

    Thread(target=stop_with_the_parent, daemon=True).start()
    server.run([listener])


if __name__ == "__main__":
    os.environ["PREFECT_UI_ENABLED"] = "0"
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)  # Its database is closed, and the command waits.
