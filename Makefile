PYTHON ?= python3
BIN := .venv/bin

.PHONY: install quickstart test lint

install: .venv/installed

quickstart: .venv/installed
	$(BIN)/python pretrain_representation.py --config=conv4_glyphs
	$(BIN)/metashot embed --backbone=runs/conv4_glyphs --images=glyphs --out=runs/glyph_features
	$(BIN)/python train.py --config=raml_glyphs --set=backbone=runs/glyph_features --workdir=runs/raml_glyphs
	$(BIN)/python evaluate.py --ckpt=runs/raml_glyphs

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	touch $@
