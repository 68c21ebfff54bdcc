PYTHON ?= python$(shell cat .python-version)
OUT ?= out
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

# Paths reach the shell as variables, so that spaces, quotes and $ in a name stay text.
override CT := $(value CT)
override OUT := $(value OUT)
override STUDIES := $(value STUDIES)
export CT OUT STUDIES

.PHONY: run test serve test-label

run: .venv/installed  ## segment CT=scan.nii.gz into out/; with no CT, run the demo
ifeq ($(CT),)
	$(BIN)/pancreaseg demo --output "$$OUT/demo"
else
	$(BIN)/pancreaseg segment "$$CT" --output "$$OUT" --preview
endif

test: .venv/installed-dev  ## lint, then type-check and test in parallel
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy & \
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile; \
	pytest_status=$$?; wait $$! && exit $$pytest_status

serve: .venv/installed-label  ## a MONAI Label server over STUDIES=folder
	$(if $(STUDIES),,$(error give the folder of scans: make serve STUDIES=folder))
	$(BIN)/pancreaseg serve "$$STUDIES"

test-label: .venv/installed-dev  ## only the tests of the MONAI Label server
	$(BIN)/pytest tests/test_label_server.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable '.[formats]'
	touch $@

.venv/installed-dev: .venv/installed requirements-label.txt
	$(INSTALL) --editable '.[formats,pretrained,onnx,label,dev]'
	$(INSTALL) --no-deps --requirement requirements-label.txt
	touch $@

.venv/installed-label: .venv/installed requirements-label.txt
	$(INSTALL) --editable '.[label]'
	$(INSTALL) --no-deps --requirement requirements-label.txt
	touch $@
