"""The yardsticks: an expert layer without fusion, in PyTorch and Triton, and cuDNN's attention.

They have Qwen3-235B-A22B's shapes, and are replayed as CUDA graphs. The expert layers get their routing and
sorting for free. cuDNN reads keys that are already stored, and not in KV blocks.
"""

import itertools
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HIDDEN, EXPERTS, TOP_K, WIDTH = 4096, 128, 8, 1536
ROUTINGS = 5
HEADS, KV_HEADS, HEAD_DIM, CONTEXT = 64, 4, 128, 4096


@triton.jit
def grouped_int8_matmul(
    x: Any,
    x_scales: Any,
    w: Any,
    w_scales: Any,
    y: Any,
    sources: Any,
    tiles: Any,
    outputs: tl.constexpr,
    inputs: tl.constexpr,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    tile = tiles + 3 * tl.program_id(1)
    expert = tl.load(tile).to(tl.int64)
    rows = tl.load(tile + 1) + tl.arange(0, tile_m)
    live = rows < tl.load(tile + 2)
    source = tl.load(sources + rows, mask=live, other=0)
    columns = tl.program_id(0) * tile_n + tl.arange(0, tile_n)
    depth = tl.arange(0, tile_k)
    x_tile = x + source[:, None] * inputs + depth[None, :]
    w_tile = w + (expert * outputs + columns[None, :]) * inputs + depth[:, None]
    sums = tl.zeros((tile_m, tile_n), tl.int32)
    for start in range(0, inputs, tile_k):
        sums = tl.dot(
            tl.load(x_tile + start, mask=live[:, None], other=0),
            tl.load(w_tile + start),
            sums,
            out_dtype=tl.int32,
        )
    values = (
        sums * tl.load(x_scales + source)[:, None] * tl.load(w_scales + expert * outputs + columns)[None, :]
    )
    tl.store(y + rows[:, None] * outputs + columns[None, :], values.to(tl.bfloat16), mask=live[:, None])


@triton.jit
def quantize_rows(x: Any, codes: Any, scales: Any, width: tl.constexpr, padded: tl.constexpr) -> None:
    columns = tl.arange(0, padded)
    places = tl.program_id(0) * width + columns
    values = tl.load(x + places, mask=columns < width, other=0).to(tl.float32)
    scale = tl.max(tl.abs(values)) / 127
    tl.store(codes + places, tl.floor(values / scale + 0.5).to(tl.int8), mask=columns < width)
    tl.store(scales + tl.program_id(0), scale)


class Routing:
    def __init__(self, tokens: int) -> None:
        top = torch.randn(tokens, EXPERTS, device="cuda").topk(TOP_K)
        self.weights = top.values.softmax(-1).bfloat16()
        order = top.indices.flatten().argsort(stable=True)
        self.sources = (order // TOP_K).int()
        self.in_order = torch.arange(tokens * TOP_K, device="cuda", dtype=torch.int32)
        self.pair_rows = order.argsort()
        self.ends = top.indices.flatten().bincount(minlength=EXPERTS).cumsum(0).int()
        self.experts_used = len(top.indices.unique())

    def tiles(self, rows: int) -> torch.Tensor:
        spans = enumerate(itertools.pairwise([0, *self.ends.tolist()]))
        table = [(expert, first, end) for expert, (start, end) in spans for first in range(start, end, rows)]
        return torch.tensor(table, device="cuda", dtype=torch.int32)

    def combine(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.bmm(self.weights[:, None], rows[self.pair_rows].view(-1, TOP_K, HIDDEN))[:, 0]


@dataclass(frozen=True)
class Tiling:
    m: int
    n: int
    k: int
    warps: int


def swiglu(both: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.silu(both[:, :WIDTH]) * both[:, WIDTH:]


class Layer:
    def __init__(self) -> None:
        shapes = ((EXPERTS, 2 * WIDTH, HIDDEN), (EXPERTS, HIDDEN, WIDTH))
        self.codes = [torch.randint(-127, 128, shape, device="cuda", dtype=torch.int8) for shape in shapes]
        self.scales = [torch.full(shape[:2], 2.0**-12, device="cuda") for shape in shapes]
        self.floats = [codes.bfloat16() * 2.0**-12 for codes in self.codes]

    def in_bf16(self, x: torch.Tensor, routing: Routing) -> torch.Tensor:
        both = torch._grouped_mm(x[routing.sources], self.floats[0].mT, routing.ends)
        return routing.combine(torch._grouped_mm(swiglu(both), self.floats[1].mT, routing.ends))

    def in_int8(self, x: torch.Tensor, routing: Routing, tiling: Tiling, tiles: torch.Tensor) -> torch.Tensor:
        def matmul(index: int, rows: torch.Tensor, sources: torch.Tensor) -> torch.Tensor:
            outputs, inputs = self.codes[index].shape[1:]
            codes, scales = (
                torch.empty_like(rows, dtype=torch.int8),
                rows.new_empty(len(rows), dtype=torch.float),
            )
            quantize_rows[(len(rows),)](rows, codes, scales, inputs, triton.next_power_of_2(inputs))
            y = rows.new_empty(len(sources), outputs)
            grouped_int8_matmul[outputs // tiling.n, len(tiles)](
                codes,
                scales,
                self.codes[index],
                self.scales[index],
                y,
                sources,
                tiles,
                outputs,
                inputs,
                tiling.m,
                tiling.n,
                tiling.k,
                num_warps=tiling.warps,
                num_stages=4,
            )
            return y

        return routing.combine(matmul(1, swiglu(matmul(0, x, routing.sources)), routing.in_order))


def seconds_of(step: Callable[..., object], *arguments: object) -> float:
    return (
        float(triton.testing.do_bench_cudagraph(lambda: step(*arguments), rep=5, return_mode="median")) / 1000
    )


def tilings(tokens: int) -> list[Tiling]:
    if tokens <= 64:
        return [Tiling(16, n, k, 4) for n in (32, 64, 128) for k in (128, 256)]
    return [
        Tiling(64, 128, 128, 4),
        Tiling(64, 256, 128, 8),
        Tiling(128, 128, 128, 8),
        Tiling(128, 256, 128, 8),
    ]


def time_experts(layer: Layer, tokens: int) -> dict[str, float]:
    """For each baseline, this gives the seconds that a layer takes for each expert that gets a token."""
    x = torch.randn(tokens, HIDDEN, device="cuda", dtype=torch.bfloat16)
    routings = [Routing(tokens) for _ in range(ROUTINGS)]
    wanted = layer.in_bf16(x, routings[0]).float()

    def in_int8(tiling: Tiling) -> float:
        got = layer.in_int8(x, routings[0], tiling, routings[0].tiles(tiling.m))
        if not (got - wanted).norm() < 0.05 * wanted.norm():
            raise RuntimeError(f"the baselines disagree at {tiling}")
        return statistics.median(
            seconds_of(layer.in_int8, x, r, tiling, r.tiles(tiling.m)) / r.experts_used for r in routings
        )

    return {
        "Triton int8": min(map(in_int8, tilings(tokens))),
        "PyTorch bf16": statistics.median(seconds_of(layer.in_bf16, x, r) / r.experts_used for r in routings),
    }


def random_heads(batch: int, heads: int, tokens: int) -> torch.Tensor:
    return torch.randn(batch, heads, tokens, HEAD_DIM, device="cuda", dtype=torch.bfloat16)


def time_prefill_attention(tokens: int) -> float:
    q, k, v = (random_heads(1, heads, tokens) for heads in (HEADS, KV_HEADS, KV_HEADS))
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return seconds_of(lambda: scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True))


def time_decode_attention(batch: int) -> float:
    q = random_heads(batch, KV_HEADS, HEADS // KV_HEADS)  # A group's heads are its rows.
    caches = [[random_heads(batch, KV_HEADS, CONTEXT) for _ in "kv"] for _ in range(4)]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return seconds_of(lambda: [scaled_dot_product_attention(q, k, v) for k, v in caches]) / len(caches)
