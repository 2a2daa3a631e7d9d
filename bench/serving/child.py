"""`semlink serve` as a child process on loopback, seen as its user sees it: by its log, routes and exit."""

import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from ...common.errors import SemlinkError

_PATIENCE_S = 300


class ChildServer:
    def __init__(self, streams: Path, options: Sequence[str] = ()) -> None:
        program = [sys.executable, "-c", "from semlink.cli.main import main; main()"]
        command = [*program, "serve", str(streams), "--http", "127.0.0.1:0", "--json", *options]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.log: list[str] = []
        assert self.process.stderr
        for line in self.process.stderr:
            self.log.append(line)
            if line.startswith("{") and (ready := json.loads(line))["event"] == "ready":
                break
        else:
            self.process.communicate()
            raise SemlinkError(f"The server did not start. {''.join(self.log[-1:]).strip()}")
        self.links: dict[str, str] = ready["links"]
        self._address = ready["http"].removeprefix("http://")
        self._reading = threading.Thread(target=self.log.extend, args=(self.process.stderr,), daemon=True)
        self._reading.start()

    def __enter__(self) -> "ChildServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self._reading.join()
        self.process.__exit__(None, None, None)

    def get(self, route: str) -> tuple[int, str]:
        connection = HTTPConnection(self._address, timeout=_PATIENCE_S)
        try:
            connection.request("GET", route)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def samples(self) -> list[Sample]:
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def stop(self) -> dict[str, Any]:
        """Send SIGTERM, and return its report."""
        assert self.process.stdout
        self.process.terminate()
        report = self.process.stdout.read()
        self._reading.join()
        if self.process.wait():
            raise SemlinkError(f"The server ended with status {self.process.returncode}. {self.log[-1].strip()}")
        return json.loads(report)


def total(samples: Sequence[Sample], name: str, **labels: str) -> float:
    return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())
