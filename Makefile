PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
PREFECT_PORT ?= 4200
MLFLOW_PORT ?= 5000
BIN := $(VENV)/bin
# pip is told not to compile, so with this set each process would compile torch and Prefect again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint up docs install town-model town-layers town-judge

demo: install
	$(BIN)/boxplace demo

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

up: install
	@exec $(BIN)/python infra/up.py --prefect-port $(PREFECT_PORT) --mlflow-port $(MLFLOW_PORT)

docs: install
	$(BIN)/python infra/settings_page.py > docs/settings.md

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	@# Tests and one benchmark compare with the devkit. It pins a numpy that has no build for this Python.
	$(BIN)/pip install --quiet --no-deps "nuscenes-devkit>=1.2"
	@# Tests read only the operator's schemas. Where Python could see it, the `dask` command would load it.
	$(BIN)/pip install --quiet --no-deps --no-compile --upgrade --target $(VENV)/dask-operator dask-kubernetes
	touch $@

# Makes the shipped weights again.
TOWN_WORK ?= boxplace-output/town-model
town-model: install
	test -d $(TOWN_WORK)/town || $(BIN)/boxplace town $(TOWN_WORK)/town --scenes 580 --frames 1 --seed 1 --val-scenes 80
	$(BIN)/boxplace train $(TOWN_WORK)/town $(TOWN_WORK)/model --preset small --steps 6000 --distil-steps 0
	$(BIN)/boxplace train $(TOWN_WORK)/town $(TOWN_WORK)/model --preset small --steps 12000
	$(BIN)/python infra/town_eyes.py $(TOWN_WORK)/town
	rm -r boxplace/models/town
	cp -R $(TOWN_WORK)/model/. boxplace/models/town
	rm boxplace/models/town/checkpoint.safetensors boxplace/models/town/fast/checkpoint.safetensors
	$(BIN)/python infra/town_student.py $(TOWN_WORK)/town

town-layers: install
	$(BIN)/boxplace layered-scenes $(TOWN_WORK)/layered
	$(BIN)/boxplace train-layers $(TOWN_WORK)/layered $(TOWN_WORK)/layers
	rm -r boxplace/models/town_layers
	cp -R $(TOWN_WORK)/layers/. boxplace/models/town_layers
	cd boxplace/models/town_layers && rm -r base reader checkpoint.safetensors

town-judge: install
	test -d $(TOWN_WORK)/judged || $(BIN)/boxplace town $(TOWN_WORK)/judged --scenes 230 --frames 2 --seed 5 --val-scenes 60
	$(BIN)/python infra/town_judge.py $(TOWN_WORK)/judged
