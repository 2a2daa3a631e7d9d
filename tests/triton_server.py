"""A real Triton server on loopback, which `make servers` installs."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import ROOT, semlink_here, wait_until

PROGRAM = Path(os.environ.get("SEMLINK_TRITONSERVER", ROOT / ".venv-triton" / "tritonserver"))
_OTHER_SERVICES = ("http", "metrics", "sagemaker", "vertex-ai")


def python_repository(folder, *options):
    pytest.importorskip("tritonclient.grpc")
    if not PROGRAM.is_file():
        pytest.skip("needs a Triton server, which `make servers` installs")
    semlink_here("build", "--target", "triton", "--format", "python", "--out", folder, *options)
    return folder


class TritonServer:
    def __init__(self, repository):
        self._repository = repository
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"triton://127.0.0.1:{self.port}?timeout=120"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [PROGRAM, f"--model-repository={self._repository}", "--disable-auto-complete-config"]
        command += ["--grpc-address=127.0.0.1", f"--grpc-port={self.port}", "--reuse-grpc-port=false"]
        command += [f"--allow-{service}=false" for service in _OTHER_SERVICES]
        # A killed server leaves its shared memory behind, so that gets a name by which it can be found.
        self._region = f"semlink-test-{os.getpid()}-{self.port}"
        command += [f"--backend-config=python,shm-region-prefix-name={self._region}"]
        with tempfile.NamedTemporaryFile() as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
            deadline_s = time.monotonic() + 300
            while "Started GRPCInferenceService" not in (said := Path(log.name).read_text()):
                if self.process.poll() is not None or time.monotonic() > deadline_s:
                    self.kill()
                    pytest.fail(said)
                time.sleep(0.1)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        for region in Path("/dev/shm").glob(f"{self._region}*"):
            region.unlink()

    def statistics(self):
        """For each model, by the part of its name before the hash: the views that it took, and in how many runs."""
        from tritonclient.grpc import InferenceServerClient

        with InferenceServerClient(f"127.0.0.1:{self.port}", channel_args=[("grpc.enable_http_proxy", 0)]) as client:
            found = {}
            for model in client.get_inference_statistics().model_stats:
                views, runs = found.get(name := model.name.partition("-")[0], (0, 0))
                found[name] = views + model.inference_count, runs + model.execution_count
        return found

    def use_since(self, before, views):
        """The growth of `statistics`, once it has reached `views`: Triton counts a request only after answering it."""

        def use():
            found = self.statistics().items()
            return {name: (taken - before[name][0], runs - before[name][1]) for name, (taken, runs) in found}

        wait_until(lambda: all(use()[name][0] >= count for name, count in views.items()))
        return use()
