# Variables may be set on the command line, as in `make serve PORT=9000`. The logic is in scripts/.
#
#   BUILD          the build folder
#   JOBS           parallel jobs; by default, as many as the cores and the free memory allow
#   CMAKE_ARGS     more arguments for CMake, such as -DMOESAIC_WERROR=ON
#   SKIP_PACKAGES  if set, no Debian package is checked or installed
#   serve:         MODEL, PORT, and ARGS for `moesaic serve`
#   bench:         PEER (a llama.cpp or ik_llama.cpp checkout, build or bin folder), ROUNDS, THREADS, ISA,
#                  CASES (some of qwen,mla,serving)
#   gpu-check:     PREBUILT, to use the bundle that `make gpu-bundle` made, perhaps on another machine
#   test-judges:   JUDGES_VENV and COMPRESSOR_VENV (for the quantizers), Python environments to use as they are

export BUILD = build

.PHONY: all serve bench test test-all test-asan test-tsan test-portability test-emulated-gpu test-judges \
  gpu-bundle gpu-check lint format
# The targets share a build folder, and each uses every core by itself.
.NOTPARALLEL:

all:
	@scripts/packages.sh build
	@scripts/build.sh moesaic

serve: all
	@scripts/serve.sh

bench: all
	@scripts/bench.sh

test:
	@scripts/test.sh

test-all: test test-asan test-tsan test-portability test-emulated-gpu test-judges

test-asan:
	@BUILD=$(BUILD)/asan scripts/test.sh address,undefined

test-tsan:
	@BUILD=$(BUILD)/tsan scripts/test.sh thread

test-portability: all
	@scripts/packages.sh test emulator
	@MOESAIC_BIN=$(abspath $(BUILD))/moesaic /usr/bin/python3 -m pytest tests/portability

test-emulated-gpu:
	@scripts/packages.sh build test
	@scripts/build.sh emulated_cuda_test emulated_moesaic register_spills -- -DMOESAIC_TESTS=ON
	@MOESAIC_NEEDS_GPU=1 $(BUILD)/tests/emulated_cuda_test --gtest_brief=1
	@MOESAIC_BIN=$(abspath $(BUILD))/tests/emulated_moesaic /usr/bin/python3 -m pytest -m "not hardware" tests/gpu

gpu-bundle:
	@scripts/gpu_bundle.sh

gpu-check: $(if $(PREBUILT),,gpu-bundle)
	@scripts/gpu_check.sh

test-judges: all
	@scripts/build.sh codec_filter
	@python=$(if $(JUDGES_VENV),$(JUDGES_VENV),$$(scripts/venv.sh judges))/bin/python && \
	  compressor=$(if $(COMPRESSOR_VENV),$(COMPRESSOR_VENV),$$(scripts/venv.sh compressor)) && \
	  COMPRESSOR_VENV=$$compressor MOESAIC_BIN=$(abspath $(BUILD))/moesaic "$$python" -m pytest tests/judges

lint:
	@scripts/lint.sh check

format:
	@scripts/lint.sh format
