import json

import pytest
from fuzzing import sanitized_run, sanitizer_runtime


def test_mutated_datagrams_break_nothing_under_the_sanitizers():
    if not sanitizer_runtime():
        pytest.skip("needs a compiler with AddressSanitizer")
    done = sanitized_run(rounds=15)
    assert done.returncode == 0
    reached = json.loads(done.stdout)
    assert min(reached[name] for name in ("blocks", "rejected", "recovered", "reports", "messages")) > 0
