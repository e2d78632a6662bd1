# Each target sets up a virtual environment of its own on first use.
PYTHON ?= python3
MODE ?= default
DEMO := .venv-demo
TEST := .venv-test

# pip compiles nothing here, so without cached bytecode each import of torch would take three times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmark clean

demo: $(DEMO)/ready
	$(DEMO)/bin/python examples/train.py $(ARGS)

test: $(TEST)/ready
	$(TEST)/bin/python -m pytest -n auto --dist worksteal --mode $(MODE) $(ARGS)

lint: $(TEST)/ready
	$(TEST)/bin/ruff check .
	$(TEST)/bin/ruff format --check .
	$(TEST)/bin/mypy

benchmark: $(TEST)/ready
	$(TEST)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf $(DEMO) $(TEST)

$(DEMO)/ready: PACKAGE := .
$(TEST)/ready: PACKAGE := .[test,lint]
$(DEMO)/ready $(TEST)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable '$(PACKAGE)'
	touch $@
