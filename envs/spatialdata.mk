SPATIALDATA_READY := .venv-spatialdata/.ready

.PHONY: test-spatialdata

# SpatialData needs an older Dask than stainseg's, so it reads our files from an environment of its own.
test-spatialdata: $(READY) $(SPATIALDATA_READY)
	STAINSEG_SPATIALDATA_PYTHON="$$PWD/.venv-spatialdata/bin/python" $(BIN)/pytest tests/analysis/test_study_outputs.py -k spatialdata

$(SPATIALDATA_READY):
	$(PYTHON) -m venv .venv-spatialdata
	.venv-spatialdata/bin/pip install --quiet spatialdata==0.7.3
	touch $@
