PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup
GPU_PRESETS ?= aml_omniglot_5way_1shot awgim_mini_1shot awgim_mini_5shot \
	aml_omniglot_5way_5shot aml_omniglot_20way_1shot aml_omniglot_20way_5shot

.PHONY: install quickstart lint gpu-figures test test-all test-thorough
.PHONY: test-1shot-presets test-other-presets test-contract test-devices test-rest

install: .venv/installed

quickstart: .venv/installed
	$(BIN)/python pretrain_representation.py --config=conv4_glyphs
	$(BIN)/metashot embed --backbone=runs/conv4_glyphs --images=glyphs --out=runs/glyph_features
	$(BIN)/python train.py --config=raml_glyphs --set=backbone=runs/glyph_features --workdir=runs/raml_glyphs
	$(BIN)/python evaluate.py --ckpt=runs/raml_glyphs

test: .venv/installed-dev
	$(PYTEST) -m 'not thorough'

test-all: test test-thorough

# In parts, since TensorFlow keeps some memory of each compiled run until its process ends.
test-thorough: test-1shot-presets test-other-presets test-contract test-devices test-rest

test-1shot-presets: .venv/installed-dev
	$(PYTEST) -m thorough -k 'test_every_preset and 1shot'

test-other-presets: .venv/installed-dev
	$(PYTEST) -m thorough -k 'test_every_preset and not 1shot'

test-contract: .venv/installed-dev
	$(PYTEST) -m thorough -k test_contract

test-devices: .venv/installed-dev
	$(PYTEST) -m thorough -k test_devices

test-rest: .venv/installed-dev
	$(PYTEST) -m thorough -k 'not test_every_preset and not test_contract and not test_devices'

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gpu-figures: .venv/installed
	$(BIN)/pip install --quiet -r requirements.txt -e '.[gpu]'
	set -e; for preset in $(GPU_PRESETS); do \
		$(BIN)/python train.py --config=$$preset --device=gpu --workdir=runs/$$preset-gpu; \
		$(BIN)/python evaluate.py --ckpt=runs/$$preset-gpu --device=gpu --json=results/papers/$$preset-gpu.json; \
	done

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
