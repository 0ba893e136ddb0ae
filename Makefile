# Variables may be set on the command line, as in `make serve PORT=9000`. The logic is in scripts/.
#
#   BUILD          the build folder
#   JOBS           parallel jobs; by default, as many as the cores and the free memory allow
#   CMAKE_ARGS     more arguments for CMake, such as -DMOESAIC_WERROR=ON
#   SKIP_PACKAGES  if set, no Debian package is checked or installed
#   serve:         MODEL, PORT, and ARGS for `moesaic serve`
#   bench:         PEER (a llama.cpp or ik_llama.cpp checkout, build or bin folder), VLLM and KT_KERNEL (virtual
#                  environments), CASES, ROUNDS, THREADS, ISA and more (see bench/README.md)
#   test-emulated-gpu: SHORT, for the part that CI runs
#   test-fuzz:     FUZZ_SECONDS for each fuzzer
#   soak:          SOAK_SECONDS
#   flood:         FLOOD_SECONDS for each set-up
#   gpu-check:     PREBUILT, to use the bundle that `make gpu-bundle` made, perhaps on another machine;
#                  PARTS, some of: ops checkpoints families layers model threads;
#                  CASES, to time only such layers
#   test-judges:   JUDGES_VENV and COMPRESSOR_VENV (for the quantizers), Python environments to use as they are

export BUILD = build

.PHONY: all serve demo bench test test-all test-asan test-tsan test-nodes test-portability test-emulated-gpu \
  test-initializers test-judges test-browser test-fuzz test-install soak flood deb tarball wheel gpu-bundle gpu-check \
  lint format
# The targets share a build folder, and each uses every core by itself.
.NOTPARALLEL:

all:
	@scripts/packages.sh build
	@scripts/build.sh moesaic libmoesaic

serve: all
	@scripts/serve.sh

demo: all
	@scripts/packages.sh demo
	@python3 scripts/demo.py $(BUILD)/moesaic

bench: all
	@scripts/bench.sh

test:
	@scripts/test.sh

test-all: test test-asan test-tsan test-initializers test-nodes test-portability test-emulated-gpu test-judges \
  test-browser test-fuzz test-install

test-asan:
	@BUILD=$(BUILD)/asan scripts/test.sh address,undefined

test-tsan:
	@BUILD=$(BUILD)/tsan scripts/test.sh thread

test-initializers: all
	@/usr/bin/python3 scripts/check_initializers.py $(BUILD) $$(scripts/jobs.sh)

test-nodes: all
	@scripts/packages.sh test demo
	@scripts/build.sh cluster_control_test -- -DMOESAIC_TESTS=ON
	@$(BUILD)/tests/cluster_control_test --gtest_also_run_disabled_tests --gtest_filter='*.DISABLED_*'
	@MOESAIC_BIN=$(abspath $(BUILD))/moesaic /usr/bin/python3 -m pytest -m nodes tests/ranks tests/http/test_same_bits_of_families.py \
	  tests/commands/test_guide_lines.py

test-portability:
	@scripts/test_portability.sh

test-emulated-gpu:
	@scripts/test_emulated_gpu.sh $(if $(SHORT),short)

test-browser: all
	@scripts/packages.sh test browser
	@MOESAIC_BIN=$(abspath $(BUILD))/moesaic /usr/bin/python3 -m pytest tests/browser

test-fuzz:
	@scripts/fuzz.sh

test-install: deb tarball wheel
	@scripts/packages.sh test venv install
	@MOESAIC_BUILD=$(abspath $(BUILD)) MOESAIC_BIN=$(abspath $(BUILD))/moesaic /usr/bin/python3 -m pytest tests/install

soak: all
	@scripts/packages.sh test
	@SOAK_SECONDS=$(or $(SOAK_SECONDS),1800) MOESAIC_BIN=$(abspath $(BUILD))/moesaic /usr/bin/python3 -m pytest -s tests/soak/test_soak.py

flood: all
	@scripts/packages.sh test
	@MOESAIC_BIN=$(abspath $(BUILD))/moesaic /usr/bin/python3 -m pytest -s tests/soak/test_flood.py

deb tarball wheel:
	@scripts/package.sh $@

gpu-bundle:
	@scripts/gpu_bundle.sh

gpu-check: $(if $(PREBUILT),,gpu-bundle)
	@scripts/gpu_check.sh

test-judges: all
	@scripts/build.sh codec_filter draft_filter
	@python=$(if $(JUDGES_VENV),$(JUDGES_VENV),$$(scripts/venv.sh judges))/bin/python && \
	  compressor=$(if $(COMPRESSOR_VENV),$(COMPRESSOR_VENV),$$(scripts/venv.sh compressor)) && \
	  "$$python" -m pip install --quiet --disable-pip-version-check --no-deps --no-compile --upgrade \
	    --target $(BUILD)/vllm --requirement scripts/requirements/vllm.txt && \
	  COMPRESSOR_VENV=$$compressor MOESAIC_BIN=$(abspath $(BUILD))/moesaic "$$python" -m pytest tests/judges

lint:
	@scripts/lint.sh check

format:
	@scripts/lint.sh format
