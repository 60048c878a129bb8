PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install quickstart test test-pretrained test-browser lint benchmark-gpu

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Run it again and it continues. More options: make quickstart ARGS='--seed_everything 1'
quickstart: $(READY)
	$(BIN)/python -m rwm_lit.fit --config conf/quickstart.yaml --ckpt_path last $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest -m 'not download and not browser'

test-pretrained: $(READY)
	$(BIN)/python -m pytest -m download

test-browser: $(READY)
	$(BIN)/python -m pytest -m browser

benchmark-gpu: $(READY)
	PYTHON=$(BIN)/python benchmarks/on_gpu.sh

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
