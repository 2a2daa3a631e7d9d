"""Calls to a Triton server over gRPC, each with a time limit, within which a lost server is waited for."""

import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import grpc
import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2, service_pb2_grpc

from ....common.errors import SemlinkError
from ...runner import Tensors
from ...stages import TensorSpec

DATA_TYPES = {"float32": "FP32", "uint8": "UINT8", "int32": "INT32"}
_DEFAULT_TIMEOUT_S = 10.0
_LONGEST_TIMEOUT_S = 3600.0
_RETRY_S = 0.1
_CHANNEL_OPTIONS = {
    "grpc.max_send_message_length": -1,
    "grpc.max_receive_message_length": -1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    # A name with several addresses is several replicas.
    "grpc.lb_policy_name": "round_robin",
    "grpc.dns_min_time_between_resolutions_ms": 1000,
    # So that a new channel makes a new connection.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
}
_PASSING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.CANCELLED)
"""What a server that is stopping, gone or still loading gives. No stage has state, so any call may be repeated."""


class TritonClient:
    """Any thread may use it."""

    def __init__(self, url: str) -> None:
        self.address, self._timeout_s = _parsed(url)
        self._stub = self._connect()

    def ready_models(self) -> set[str]:
        index = self._call("RepositoryIndex", service_pb2.RepositoryIndexRequest(ready=True), "its list of models")
        return {model.name for model in index.models}

    def infer(self, model: str, inputs: Tensors, outputs: Sequence[TensorSpec]) -> list[NDArray[Any]]:
        request = service_pb2.ModelInferRequest(model_name=model, outputs=[{"name": spec.name} for spec in outputs])
        for name, given in inputs.items():
            tensor = np.asarray(given)
            request.inputs.add(name=name, datatype=DATA_TYPES[tensor.dtype.name], shape=tensor.shape)
            request.raw_input_contents.append(tensor.tobytes())
        response = self._call("ModelInfer", request, model)
        shapes = {about.name: tuple(about.shape) for about in response.outputs}
        data = dict(zip(shapes, response.raw_output_contents, strict=True))
        # Copies, since the caller may write to them.
        return [np.frombuffer(data[spec.name], spec.dtype).reshape(shapes[spec.name]).copy() for spec in outputs]

    def _connect(self) -> Any:
        channel = grpc.insecure_channel(f"dns:///{self.address}", list(_CHANNEL_OPTIONS.items()))
        return service_pb2_grpc.GRPCInferenceServiceStub(channel)

    def _call(self, method: str, request: Any, subject: str) -> Any:
        deadline_s, cause = time.monotonic() + self._timeout_s, "it gave no answer"
        while (left_s := deadline_s - time.monotonic()) > 0:
            try:
                return getattr(self._stub, method)(request, timeout=left_s)
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    break
                cause = " ".join(error.details().split())[:300].rstrip(".")
                if error.code() not in _PASSING:
                    raise SemlinkError(f"Triton at {self.address} refused {subject}: {cause}.") from error
                time.sleep(_RETRY_S)
        # A connection whose other end has vanished would look alive for many minutes.
        self._stub = self._connect()
        raise SemlinkError(
            f"Triton at {self.address} did not serve {subject} within {self._timeout_s:g} s: {cause}. Check that it "
            "is running, and that this is its gRPC port. To wait longer, add ?timeout=SECONDS."
        )


def _parsed(url: str) -> tuple[str, float]:
    try:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        timeout_s = float(options.pop("timeout", _DEFAULT_TIMEOUT_S))
        is_plain = not (options or parts.path.strip("/") or parts.fragment or "@" in parts.netloc)
        if not (is_plain and parts.hostname and parts.port and 0 < timeout_s <= _LONGEST_TIMEOUT_S):
            raise ValueError
    except ValueError as error:
        raise SemlinkError(
            f"{url} is not a Triton server. Give triton://HOST:PORT with its gRPC port, usually 8001, and if you "
            f"wish ?timeout=SECONDS, up to {_LONGEST_TIMEOUT_S:g}."
        ) from error
    return parts.netloc, timeout_s
