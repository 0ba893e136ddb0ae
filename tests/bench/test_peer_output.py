import pytest

from bench.cases import GROUPS, Case
from bench.peer import STEPS, find_programs, parse_timings, prompts_for, speed_of
from bench.process import BenchError


def log_of(calls):
    return "loading\n" + "".join(
        f"peer_shim: {tokens} tokens in {seconds:.6f} s\n" for tokens, seconds in calls
    )


def steps(batch, *seconds):
    return [(batch, each) for each in seconds for _ in range(STEPS // len(seconds))]


def test_prompts_and_steps_are_told_apart_after_any_warm_up():
    calls = [(16, 9), (512, 2), *steps(1, 9), (512, 1), *steps(1, 0.5, 0.1, 0.2)]
    calls += [(2048, 3), (2048, 5), *steps(1, 0.25)]
    *short, long = parse_timings(log_of(calls), 1, [512, 512, 4096])
    assert speed_of(Case(1, 512), short) == 512
    assert speed_of(Case(1, 512, 1), short) == pytest.approx(10)
    assert speed_of(Case(1, 4096), [long]) == 512
    assert speed_of(Case(1, 4096, 1), [long]) == 4


def test_a_batch_counts_all_its_tokens():
    timings = parse_timings(log_of([(16, 9), (2048, 3), *steps(16, 0.25)]), 16, [128])
    assert speed_of(Case(1, 128, 16), timings) == 64


def test_a_run_that_was_skipped_or_not_seen_is_an_error():
    with pytest.raises(BenchError, match="batch 1 at 4096"):
        parse_timings(log_of([(16, 9), (512, 2), *steps(1, 1)]), 1, [512, 4096])
    with pytest.raises(BenchError, match="shared libraries"):
        parse_timings("| 512 | 96 | 1 |", 1, [512])


def test_a_long_prompt_is_read_once_for_prefill_and_decode():
    assert prompts_for([case for case in GROUPS["w8a8"].cases if case.batch <= 1]) == [
        128,
        512,
        512,
        512,
        4096,
    ]


def test_a_checkout_a_build_and_a_bin_folder_lead_to_the_same_programs(tmp_path):
    programs = tmp_path / "build" / "bin"
    programs.mkdir(parents=True)
    with pytest.raises(BenchError, match="no llama-batched-bench"):
        find_programs(tmp_path)
    (programs / "llama-batched-bench").touch()
    assert {find_programs(path) for path in (tmp_path, programs.parent, programs)} == {programs}
