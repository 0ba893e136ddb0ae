import json

import pytest

from bench.peer import find_programs, parse_batched_bench, parse_bench
from bench.process import BenchError

TABLE = """
main: n_kv_max = 2560, n_batch = 2048, n_ubatch = 512, flash_attn = 1

|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
|   128 |     32 |   16 |   2560 |    5.120 |   400.00 |    4.000 |   128.00 |    9.120 |   280.70 |
|   128 |     32 |   16 |   2560 |    5.120 |   400.00 |    3.200 |   160.00 |    8.320 |   307.69 |
|   128 |     32 |   32 |   5120 |   10.240 |   400.00 |    4.000 |   256.00 |   14.240 |   359.55 |
"""


def test_the_fastest_sample_counts():
    tests = [{"build_commit": "abc1234", "avg_ts": 384.0, "samples_ns": [2_000_000_000, 1_000_000_000]}]
    output = f"[note] repacked 29 tensors\n{json.dumps(tests, indent=2)}\n"
    assert parse_bench(output, 512) == (512.0, "abc1234")


@pytest.mark.parametrize("output", ["", "[\n]\n"])
def test_a_run_with_no_test_is_an_error(output):
    with pytest.raises(BenchError, match="0 tests"):
        parse_bench(output, 512)


def test_the_fastest_decode_of_the_wanted_batch_counts():
    assert parse_batched_bench(TABLE) == 160.0


def test_a_table_without_that_batch_is_an_error():
    with pytest.raises(BenchError, match="no row for batch 16"):
        parse_batched_bench(TABLE.replace("|   16 |", "|    8 |"))


def test_a_checkout_a_build_and_a_bin_folder_lead_to_the_same_programs(tmp_path):
    programs = tmp_path / "build" / "bin"
    programs.mkdir(parents=True)
    (programs / "llama-bench").touch()
    with pytest.raises(BenchError, match="no llama-batched-bench"):
        find_programs(tmp_path)
    (programs / "llama-batched-bench").touch()
    assert {find_programs(path) for path in (tmp_path, programs.parent, programs)} == {programs}
