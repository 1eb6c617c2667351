# SPDX-License-Identifier: GPL-2.0
"""Traffic in the background, of which rds-bench checks every byte."""
import itertools
import json
import signal

from .guest import TIMEOUT, Op, Sys
from .host import Host
from .system import LabError

_ports = itertools.count(4000)


class Load:
    """A workload from a to b. Without --count it runs until finish()."""

    def __init__(self, a: Host, b: Host, workload: str) -> None:
        port = next(_ports)
        name, _, options = workload.partition(" ")
        length = "" if "--count" in options else "--seconds 3600"
        self.hosts = a, b
        self._log = f"/tmp/load{port}"
        self._server = b.spawn(f"rds-bench serve --local {b.address} --port {port}")
        self._client = a.spawn(f"rds-bench {name} --local {a.address} --peer {b.address} "
                               f"--port {port} --json --verify full --timeout {TIMEOUT // 2} "
                               f"{length} {options}", self._log)

    def wait(self) -> dict[str, float]:
        host = self.hosts[0]
        host.wait_for(self._client)
        self.hosts[1].kill(self._server)
        printed = host.shell.read(self._log)
        if not printed.startswith("{") or printed.count("\n") != 1:
            raise LabError(f"rds-bench on host {host.name}: {printed}")
        result: dict[str, float] = json.loads(printed)
        return result

    def finish(self) -> dict[str, float]:
        self.hosts[0].shell.ask(Op.CALL, Sys.KILL, self._client, signal.SIGTERM)
        return self.wait()

    def kill_client(self) -> None:
        """Leave the server with requests whose keys are dead."""
        self.hosts[0].kill(self._client)

    def kill(self) -> None:
        """End both sides in mid-flight. Whatever was found wrong until now still counts."""
        if not self.hosts[0].is_running(self._client):
            self.wait()
        self.hosts[0].kill(self._client)
        self.hosts[1].kill(self._server)
