PYTHON ?= python3
MACHINE ?= x86_64
SOURCES := pyproject.toml setup.py $(shell find src/treadle -type f -not -name '*.pyc')
# Tests of the code that is compiled; they run a second time, against the compiled copy.
COMPILED_TESTS := $(wildcard tests/core tests/replay)
# Many tests mostly wait, so even two cores keep three going.
AT_ONCE ?= --numprocesses 3 --dist loadfile
QUIETLY := --quiet --disable-pip-version-check
TOGETHER := --jobs=2 --silent --no-print-directory

.PHONY: install wheel demo tour test test-slurm test-yarn test-web test-apptainer test-vm test-gpu gpu-wheels test-simulation lint reference clean

# .venv holds a compiled copy for use, and .venv-dev the interpreted source for editing.
install:
	@$(MAKE) $(TOGETHER) .venv/installed

.venv/bin/pip:
	$(PYTHON) -m venv .venv

# Ready for use long before the compiler has finished.
.venv/interpreted: $(SOURCES) | .venv/bin/pip
	rm -rf build/lib
	TREADLE_COMPILE=0 .venv/bin/pip install $(QUIETLY) '.[all]'
	touch $@

# From a copy, since two builds cannot share a folder.
build/compiled/built: $(SOURCES) | .venv/bin/pip
	@echo "Compiling Treadle's core, which takes a minute or two."
	rm -rf $(@D) && mkdir -p $(@D) && cp -R pyproject.toml setup.py README.md LICENSE src $(@D)
	.venv/bin/pip wheel $(QUIETLY) --no-deps --wheel-dir $(@D) ./$(@D)
	rm -rf $(@D)/build $(@D)/src
	touch $@

.venv/installed: .venv/interpreted build/compiled/built
	.venv/bin/pip install $(QUIETLY) --no-deps --force-reinstall build/compiled/*.whl
	touch $@

.venv-dev/installed: pyproject.toml
	$(PYTHON) -m venv .venv-dev
	.venv-dev/bin/pip install $(QUIETLY) --editable '.[dev]'
	touch $@

# With the core compiled, for machines that have this Python's minor version and no compiler.
wheel: build/compiled/built
	mkdir -p dist && cp build/compiled/*.whl dist

demo:
	@$(MAKE) $(TOGETHER) build/compiled/built tour
	@$(MAKE) $(TOGETHER) .venv/installed
	@printf '\nInstalled %s. To go on: . .venv/bin/activate; treadle --help\n' "$$(.venv/bin/treadle --version)"

tour: .venv/interpreted
	PATH="$(CURDIR)/.venv/bin:$$PATH" sh examples/demo.sh

test: .venv-dev/installed install
	PYTHONPATH="$$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')" \
		TREADLE_TEST_COMPILED=1 .venv-dev/bin/pytest --quiet $(AT_ONCE) $(COMPILED_TESTS)
	PATH="$(CURDIR)/.venv-dev/bin:$$PATH" .venv-dev/bin/pytest --quiet $(AT_ONCE)

.venv-slurm/installed: tests/slurm/judges/requirements.txt tests/slurm/judges/requirements-alone.txt
	$(PYTHON) -m venv .venv-slurm
	.venv-slurm/bin/pip install $(QUIETLY) --requirement $<
	.venv-slurm/bin/pip install $(QUIETLY) --no-deps --requirement $(lastword $^)
	touch $@

.venv-slurm/%/bin/mpirun: | .venv-slurm/installed
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-slurm/$* --channel conda-forge $*

# The real Slurm and its clients judge Treadle's commands. Needs root, micromamba and Debian 12.
test-slurm: .venv-dev/installed .venv-slurm/installed .venv-slurm/openmpi/bin/mpirun .venv-slurm/mpich/bin/mpirun
	.ci/install tests/slurm/judges/packages
	CI=true PATH="$(CURDIR)/.venv-dev/bin:$$PATH" .venv-dev/bin/pytest --quiet tests/slurm/judges

# YARN's own applications judge its protocols. Needs root, Java 17, Maven and micromamba; each application is fetched on first use.
test-yarn: .venv-dev/installed
	CI=true PATH="$(CURDIR)/.venv-dev/bin:$$PATH" .venv-dev/bin/pytest --quiet --timeout=900 tests/yarn/judges

.venv-apptainer/bin/apptainer:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv-apptainer --channel conda-forge apptainer

# Needs root, micromamba, and the packages in .ci/packages.
test-apptainer: .venv-dev/installed .venv-apptainer/bin/apptainer
	CI=true PATH="$(CURDIR)/.venv-dev/bin:$$PATH:$(CURDIR)/.venv-apptainer/bin" .venv-dev/bin/pytest --quiet tests/agent/apptainer

# The web pages in Firefox, and through a dead tunnel and a failover. Needs root and PostgreSQL.
test-web: .venv-dev/installed
	command -v firefox-esr || command -v firefox || .ci/install tests/web/slow/packages
	CI=true PATH="$(CURDIR)/.venv-dev/bin:$$PATH" .venv-dev/bin/pytest --quiet tests/web/slow

# Needs root, qemu and mmdebstrap; see docs/isolation.md.
test-vm: .venv-dev/installed
	TREADLE_TEST_VM=1 .venv-dev/bin/pytest --verbose --timeout=1800 tests/vm

# For a machine with an NVIDIA card and no network: fetch the wheels elsewhere, and copy them with the checkout.
gpu-wheels:
	$(PYTHON) tests/gpu/run.py download $(MACHINE)

test-gpu:
	$(PYTHON) tests/gpu/run.py

# First that the simulation finds the known faults of release 0.1.0, and then that it finds none here.
test-simulation: .venv-dev/installed
	rm -rf build/release && mkdir -p build/release && git archive bfee6a6 src | tar -x -C build/release
	PYTHONPATH=build/release/src .venv-dev/bin/python -m tests.simulation known
	.venv-dev/bin/python -m tests.simulation sweep --faults 10000

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports

reference: .venv-dev/installed
	.venv-dev/bin/python docs/reference/generate.py

clean:
	rm -rf .venv .venv-dev .venv-slurm .venv-apptainer build dist src/*.egg-info
