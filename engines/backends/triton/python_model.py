"""One stage, for Triton's Python backend. It is copied into a repository, where it needs only onnxruntime."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import triton_python_backend_utils as triton

_MAX_THREADS = 8


class TritonPythonModel:
    def initialize(self, about: dict[str, str]) -> None:
        config = json.loads(about["model_config"])
        self._inputs, self._outputs = ([tensor["name"] for tensor in config[side]] for side in ("input", "output"))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = min(len(os.sched_getaffinity(0)), _MAX_THREADS)
        # Each stage is a process, and a spinning one would take the cores from the next.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.enable_mem_pattern = False
        graph = Path(about["model_repository"], about["model_version"], "model.onnx")
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def execute(self, requests: list[Any]) -> list[Any]:
        """Triton batches only requests of one shape."""
        given = {
            name: [triton.get_input_tensor_by_name(request, name).as_numpy() for request in requests]
            for name in self._inputs
        }
        joined = {name: np.concatenate(parts) if len(parts) > 1 else parts[0] for name, parts in given.items()}
        starts = np.cumsum([len(part) for part in given[self._inputs[0]]])[:-1]
        shares = [np.split(tensor, starts) for tensor in self._session.run(self._outputs, joined)]
        return [
            triton.InferenceResponse(list(map(triton.Tensor, self._outputs, own))) for own in zip(*shares, strict=True)
        ]
