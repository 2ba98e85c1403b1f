.PHONY: test-viewer

# The tests need the packages in envs/viewer-debian.txt, and start the Label server from its own environment.
test-viewer: $(READY) .venv-label/.ready
	STAINSEG_TEST_BROWSER=1 $(BIN)/pytest tests/viewer
