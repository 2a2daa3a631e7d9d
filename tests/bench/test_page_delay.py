import shutil

import numpy as np
import pytest

pytest.importorskip("playwright")
from semlink.bench.page import delay_ms, measure, painted


def test_a_painted_time_is_read_back_even_where_it_wraps():
    view = painted(np.zeros((64, 320, 3), np.uint8), 2**16 - 30)
    assert (delay_ms(2**17 + 12, view[5, 5::10, 1]), delay_ms(0, view[40, 5::10, 1])) == (42, None)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_it_is_read_off_the_screen(source):
    output, screen, _ = measure([str(source)], "300k", 5)
    assert min(output.frames_per_s, screen.frames_per_s) > 0
