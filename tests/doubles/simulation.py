"""Putting the doubles where the product looks for the real packages."""

import gc
import os
import sys
import types
from contextlib import contextmanager
from pathlib import Path

import pytest

from doubles import device, pycuda_driver

_FOLDER = Path(__file__).parent
_IMPORTED = ("tensorrt", *(f"semlink.engines.backends.tensorrt.cuda_{seam}" for seam in ("bindings", "pycuda")))


@contextmanager
def simulated_gpu(cache, seam="cuda-bindings", version="10.3.0"):
    """Afterwards, everything that was taken from the device must have been given back."""
    pytest.importorskip("cuda.bindings.driver")
    from doubles import cuda_driver

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        patch.setenv("DOUBLE_TENSORRT_VERSION", version)
        patch.setenv("PYTHONPATH", os.pathsep.join([str(_FOLDER), str(_FOLDER.parent)]), prepend=os.pathsep)
        patch.syspath_prepend(_FOLDER)
        for name in _IMPORTED:
            patch.delitem(sys.modules, name, raising=False)
        if seam == "pycuda":
            patch.setitem(sys.modules, "cuda.bindings.driver", None)
            patch.setitem(sys.modules, "pycuda", types.SimpleNamespace(driver=pycuda_driver))
            patch.setitem(sys.modules, "pycuda.driver", pycuda_driver)
        else:
            for name, function in cuda_driver.FUNCTIONS.items():
                patch.setattr(cuda_driver.driver, name, function)
        patch.setattr(device, "installed", device.Device())
        try:
            yield device.installed
            if not device.installed.is_clean:
                gc.collect()
            assert device.installed.is_clean
        finally:
            for name in _IMPORTED:
                sys.modules.pop(name, None)
