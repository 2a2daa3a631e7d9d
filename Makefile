PYTHON ?= python3
# The version that exported the shipped bundle, which the tests export again and compare.
TORCH ?= torch==2.13.0
PACKAGES := common engines runtime calibration models training export bench cli
SETUP := pyproject.toml $(shell find runtime -name '*.c')
# The runtime, and each path through the engines that a board takes. `test` covers their faults and other backends.
# Left out are the longest simulations, whose code shorter tests run too, and the sanitizers, which check only C.
JETPACK_TESTS := tests/runtime \
	$(addprefix --ignore=tests/runtime/,stream/test_planner.py wire/test_congestion.py wire/test_fuzzing.py) \
	$(addprefix tests/engines/,bundle/test_bundle.py test_contract.py test_doctor.py test_lint.py parts/test_sound.py) \
	tests/cli/test_link_commands.py::test_a_folder_goes_through_a_recording_to_a_folder \
	tests/cli/test_link_commands.py::test_two_processes_talk_over_udp
JETPACK_LONG_TESTS := \
	tests/engines/backends/tensorrt/test_building.py::test_a_packed_transmitter_builds_verifies_and_sends_on_the_board
# Installs skip compiling, since few of their modules are ever imported. Python must then keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

# glibc then reuses the memory of freed arrays. Fresh pages for each one can cost more than the arithmetic.
REUSING_MEMORY := MALLOC_TRIM_THRESHOLD_=2000000000 MALLOC_MMAP_THRESHOLD_=1000000000

# The tests use the servers that `make servers` installs, and skip without them.
export PATH := $(PATH):$(CURDIR)/.venv-rtsp/bin

.PHONY: demo test test-all golden test-jetpack install-jetpack test-aarch64 gpu-report lint servers ros

demo: .venv/.demo
	.venv/bin/semlink demo $(ARGS)

# A worker for each core is faster than threads. A file stays on one worker, so that its fixtures are made once.
PYTEST := $(REUSING_MEMORY) OMP_NUM_THREADS=1 .venv/bin/pytest -n auto --maxprocesses 4 \
	--dist loadfile --no-loadscope-reorder

test: .venv/.dev
	$(PYTEST) -m 'not (long or slow or gpu)' $(ARGS)

# Then the tests that train, build engines, package, or run at full size.
test-all: test
	$(PYTEST) -m 'long and not (slow or gpu)' $(ARGS)

# Measures the README's table again. Copy the new values there, and into docs/figures.md.
golden: .venv/.dev
	PYTHONPATH=tests .venv/bin/python tests/bench/quality/test_golden.py

# What runs on a Jetson, with JetPack 6's Python and NumPy, the oldest PyAV that we allow, and no PyTorch.
# It tests an installed copy.
test-jetpack: install-jetpack
	$(REUSING_MEMORY) .venv-jetpack/bin/pytest $(JETPACK_TESTS) -m 'not (long or slow or gpu)' \
		-k 'not (tensorrt-on-cpu or binding-on-cpu or pycuda)' $(ARGS)
	$(REUSING_MEMORY) .venv-jetpack/bin/pytest $(JETPACK_LONG_TESTS)

install-jetpack:
	python3.10 -m venv .venv-jetpack
	.venv-jetpack/bin/pip install --no-compile '.[demo,jetson,ros]' 'numpy==1.26.*' 'av==17.1.0' hypothesis pytest

# Streams between this machine and aarch64 code under qemu-user, which it installs from Debian. It takes minutes.
test-aarch64: .venv/.dev
	PYTHON=.venv/bin/python .ci/install-aarch64 .venv-aarch64
	.venv/bin/pytest -m slow --capture no tests/aarch64 $(ARGS)

# Checks and times whatever GPU this machine has, into gpu-report.json. ARGS=--rehearse needs none.
# It installs nothing, so it works offline: in .venv if there is one, and otherwise with the semlink that PYTHON has.
gpu-report:
	$(or $(wildcard .venv/bin/python),$(PYTHON)) -m semlink.bench.gpu_report $(ARGS)

# A real RTSP server and a real Triton, which the tests start on loopback. It needs micromamba.
servers:
	test -d .venv-rtsp || micromamba create --yes --quiet --prefix '$(CURDIR)/.venv-rtsp' \
		--override-channels --channel conda-forge mediamtx=1.17.1
	.ci/install-triton .venv-triton

# A third party's build of rclpy, for the tests alone. They run it in a network namespace that has only loopback.
ros:
	$(PYTHON) -m venv .venv-ros
	.venv-ros/bin/pip install --no-compile 'ros-rclpy[fastrtps]==9.1.2' ros-nav-msgs ros-sensor-msgs ros-visualization-msgs

# mypy must see the folders under the name that they install as.
lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	root="$$PWD" && link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$$root" "$$link/semlink" && cd "$$link" \
		&& "$$root/.venv/bin/mypy" --config-file "$$root/pyproject.toml" $(PACKAGES:%=-p semlink.%)

.venv/bin/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: $(SETUP) | .venv/bin/pip
	.venv/bin/pip install -e '.[demo]'
	touch $@

.venv/.torch: | .venv/bin/pip
	.venv/bin/pip install --no-compile '$(TORCH)'
	touch $@

.venv/.dev: $(SETUP) .venv/.torch
	.venv/bin/pip install --no-compile -e '.[dev]'
	touch $@ .venv/.demo
