"""Runs the kernels for later x86 processors, as the build compiled them, in a Linux that Bochs boots."""

import pytest
from emulators import assert_suite_passed, on_bochs, suite_filter


@pytest.mark.parametrize(
    ("processor", "chosen"),
    [("arrow_lake", "avx-vnni"), ("corei7_skylake_x", "avx512"), ("tigerlake", "avx512-vnni")],
)
def test_the_best_set_is_chosen_and_passes_the_suite(processor, chosen, tmp_path):
    output = on_bochs(
        processor, f"list_instruction_sets; backend_cpu_test '{suite_filter(chosen)}'", tmp_path
    )
    assert output.startswith(f"auto: {chosen}\n")
    assert_suite_passed(output)


def test_amx_is_chosen_and_passes_the_suite(tmp_path):
    # Bochs's tdpbssd is wrong for negative codes. The real kernel runs without them, the suite on a model.
    tests = suite_filter("model-of-amx") + ":*PositiveCodes*/amx:*PeakKernels*/amx"
    output = on_bochs("sapphire_rapids", f"list_instruction_sets; backend_cpu_test '{tests}'", tmp_path)
    assert output.startswith("auto: amx\n")
    assert "OK ] Cpu/EveryInstructionSet.SumsOfPositiveCodesAreExact/amx " in output
    assert_suite_passed(output)


def test_the_next_set_serves_when_linux_refuses_amx(tmp_path):
    script = f"list_instruction_sets --small-signal-stack; backend_cpu_test '{suite_filter('avx512-bf16')}'"
    output = on_bochs("sapphire_rapids", script, tmp_path)
    assert output.startswith("auto: avx512-bf16\namx: Linux refuses this process its use\n")
    assert_suite_passed(output)
