DEPLOY_BIN := .venv-deploy/bin
DEPLOY_READY := .venv-deploy/.ready

# Holoscan needs CUDA's runtime library even without a GPU, and a larger stack than the usual.
DEPLOY_PYTHON = ulimit -s 32768 && \
	LD_LIBRARY_PATH="$$(echo "$$PWD"/.venv-deploy/lib/python*/site-packages/nvidia/cu13/lib)$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	$(DEPLOY_BIN)/python

# Paths reach the shell as variables and unexpanded, so that they stay text and are never echoed.
unexport INPUT OUTPUT MODEL NORMALIZER DEVICE OPTIONS TAG
deploy: export DEPLOY_INPUT := $(value INPUT)
deploy: export DEPLOY_OUTPUT := $(value OUTPUT)
deploy: export DEPLOY_NORMALIZER := $(value NORMALIZER)
deploy: export DEPLOY_DEVICE := $(value DEVICE)
deploy: export DEPLOY_OPTIONS := $(value OPTIONS)
deploy package-deploy: export DEPLOY_MODEL := $(value MODEL)
package-deploy: export DEPLOY_TAG := $(value TAG)

.PHONY: deploy package-deploy test-deploy

# make deploy INPUT=DIR OUTPUT=DIR [MODEL=M] [NORMALIZER=N] [DEVICE=D] [OPTIONS="--workers 4"]
deploy: $(DEPLOY_READY)
	@$(DEPLOY_PYTHON) -m stainseg_monai.apps.deploy --input="$$DEPLOY_INPUT" --output="$$DEPLOY_OUTPUT" \
		--model="$$DEPLOY_MODEL" --normalizer="$$DEPLOY_NORMALIZER" --device="$$DEPLOY_DEVICE" $$DEPLOY_OPTIONS

# make package-deploy [MODEL=M] [TAG=T]
package-deploy: $(DEPLOY_READY)
	@$(DEPLOY_PYTHON) -m stainseg_monai.apps.deploy.packager --model="$$DEPLOY_MODEL" --tag="$$DEPLOY_TAG"

# The tests run in .venv, and start the application as users do. They need the packages in envs/deploy-debian.txt.
test-deploy: $(READY) $(DEPLOY_READY)
	STAINSEG_TEST_DEPLOY=1 $(BIN)/pytest tests/deploy

$(DEPLOY_READY): pyproject.toml constraints.txt envs/deploy.txt
	$(PYTHON) -m venv .venv-deploy
	awk -F== 'NR == FNR { own[tolower($$1)]; next } !(tolower($$1) in own)' envs/deploy.txt constraints.txt \
		| grep -v -e '^ml_dtypes==' -e '^packaging==' > .venv-deploy/constraints.txt
	$(DEPLOY_BIN)/pip install --quiet --constraint .venv-deploy/constraints.txt --requirement envs/deploy.txt --editable '.[dicom]'
	touch $@
