PYTHON ?= python3
BIN := .venv/bin
GPU_PRESETS ?= aml_omniglot_5way_1shot awgim_mini_1shot awgim_mini_5shot \
	aml_omniglot_5way_5shot aml_omniglot_20way_1shot aml_omniglot_20way_5shot

.PHONY: install quickstart test test-all lint gpu-figures

install: .venv/installed

quickstart: .venv/installed
	$(BIN)/python pretrain_representation.py --config=conv4_glyphs
	$(BIN)/metashot embed --backbone=runs/conv4_glyphs --images=glyphs --out=runs/glyph_features
	$(BIN)/python train.py --config=raml_glyphs --set=backbone=runs/glyph_features --workdir=runs/raml_glyphs
	$(BIN)/python evaluate.py --ckpt=runs/raml_glyphs

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m 'not thorough'

# In parts, since TensorFlow keeps some memory of each compiled run until its process ends.
test-all: test
	set -e; for part in 'test_every_preset and 1shot' 'test_every_preset and not 1shot' test_contract \
			'not test_every_preset and not test_contract'; do \
		$(BIN)/pytest --numprocesses=2 --dist=loadgroup -m thorough -k "$$part"; \
	done

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

gpu-figures: .venv/installed
	$(BIN)/pip install --quiet -r requirements.txt -e '.[gpu]'
	set -e; for preset in $(GPU_PRESETS); do \
		$(BIN)/python train.py --config=$$preset --device=gpu --workdir=runs/$$preset-gpu; \
		$(BIN)/python evaluate.py --ckpt=runs/$$preset-gpu --device=gpu --json=results/$$preset-gpu.json; \
	done

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
