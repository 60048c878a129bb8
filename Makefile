PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
BIN := .venv/bin
READY := .venv/.ready
DRIVER := .venv/lavapipe/share/vulkan/icd.d
SYSTEM_PACKAGES := libegl1 libgl1 libgl1-mesa-dri libglib2.0-0 libvulkan1 vulkan-tools sweethome3d-furniture
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)

.PHONY: install quickstart quickstart-pretrained test test-scale test-pretrained test-browser test-openenv simulators test-simulators lint benchmark-gpu benchmark-trl

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Run it again and it continues. More options: make quickstart ARGS='--seed_everything 1'
quickstart: $(READY)
	$(BIN)/python -m rwm_lit.fit --config conf/quickstart.yaml --ckpt_path last $(ARGS)

# Downloads SmolVLM-256M, and trains it. Run it again and it continues.
quickstart-pretrained: $(READY)
	$(BIN)/python -m rwm_lit.fit --config conf/pretrained.yaml --ckpt_path last $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile -m 'not download and not browser and not simulator and not openenv and not scale'

test-scale: $(READY)
	$(BIN)/python -m pytest -m scale

test-pretrained: $(READY)
	$(BIN)/python -m pytest -m download

test-browser: $(READY)
	$(BIN)/python -m pytest -m browser

test-openenv: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[openenv]'
	$(BIN)/python -m pytest -m openenv

test-simulators: simulators
	$(BIN)/python -m pytest -m simulator

# Rooms, ManiSkill and AI2-THOR. It needs Debian or Ubuntu on x86-64, and micromamba or conda.
simulators: $(READY) $(DRIVER)
	dpkg -s $(SYSTEM_PACKAGES) >/dev/null 2>&1 || { $(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) apt-get install -qq --yes --no-install-recommends $(SYSTEM_PACKAGES) >/dev/null; }
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[rooms,maniskill,thor]'
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --no-deps mani-skill

# A Vulkan driver for the CPU. SAPIEN refuses the older one in Debian 12.
$(DRIVER): | $(READY)
	$(or $(CONDA),$(error install micromamba or conda first: https://mamba.readthedocs.io)) \
		create --yes --quiet --prefix $(abspath .venv/lavapipe) \
		--override-channels --channel conda-forge mesa-lavapipe

benchmark-gpu: $(READY)
	PYTHON=$(BIN)/python benchmarks/on_gpu.sh

benchmark-trl: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[trl]'
	$(BIN)/python benchmarks/peer.py --model toy
	$(BIN)/python benchmarks/peer.py --model smolvlm --episodes 16

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
