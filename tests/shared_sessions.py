"""One ONNX Runtime session for each graph. It holds no state, and making it takes longer than most tests do."""

import threading
from collections import OrderedDict
from contextlib import suppress

_MAX_SESSIONS, _MAX_GRAPH_BYTES = 100, 20e6
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_ENTRIES = ("session.disable_quant_qdq", "session.intra_op.allow_spinning", "session.use_env_allocators")


class SharedSessions:
    """Stands where `InferenceSession` does. Whatever reads or writes a file, or runs on a GPU, gets a new one."""

    def __init__(self, session_type):
        self._session_type, self._sessions, self._lock = session_type, OrderedDict(), threading.Lock()

    def __call__(self, *arguments, **named):
        key = _key(*arguments) if len(arguments) == 3 and not named else None
        if key is None:
            return self._session_type(*arguments, **named)
        with self._lock:
            self._sessions[key] = session = self._sessions.pop(key, None) or self._session_type(*arguments)
            if len(self._sessions) > _MAX_SESSIONS:
                self._sessions.popitem(last=False)
        return session

    def clear(self):
        with self._lock:
            self._sessions.clear()


def _key(graph, options, providers):
    if not isinstance(graph, bytes) or len(graph) > _MAX_GRAPH_BYTES or providers != ["CPUExecutionProvider"]:
        return None
    if options is None or options.optimized_model_filepath or _entry(options, _DATA_FOLDER):
        return None
    settings = options.intra_op_num_threads, options.enable_mem_pattern, options.graph_optimization_level
    return graph, *settings, *(_entry(options, name) for name in _ENTRIES)


def _entry(options, name):
    with suppress(RuntimeError):
        return options.get_session_config_entry(name)
