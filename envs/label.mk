LABEL_BIN := .venv-label/bin
LABEL_READY := .venv-label/.ready

.PHONY: label test-label

# make label STUDIES=DIR [PORT=N] [MPP=X] [MODELS=DIR,DIR]
label: $(LABEL_READY)
	$(if $(STUDIES),,$(error name the folder of slides: make label STUDIES=DIR))
	$(LABEL_BIN)/stainseg label --studies "$$STUDIES" $${PORT:+--port "$$PORT"} $${MPP:+--mpp "$$MPP"} $${MODELS:+--models "$$MODELS"}

# The import fails where the tests would only skip.
test-label: $(LABEL_READY)
	$(LABEL_BIN)/python -c "import monailabel"
	$(LABEL_BIN)/pytest tests/label

$(LABEL_READY): pyproject.toml constraints.txt envs/label.txt envs/label-no-deps.txt
	$(PYTHON) -m venv .venv-label
	awk -F== 'NR == FNR { own[tolower($$1)]; next } !(tolower($$1) in own)' envs/label.txt constraints.txt > .venv-label/constraints.txt
	$(LABEL_BIN)/pip install --quiet --no-warn-conflicts --constraint .venv-label/constraints.txt --requirement envs/label.txt --editable . pytest hypothesis
	$(LABEL_BIN)/pip install --quiet --no-deps --requirement envs/label-no-deps.txt
	touch $@
