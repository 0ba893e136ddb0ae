"""Each writer takes a float weight [..., N, K], and gives a layer's tensors and the weight that they mean."""

import numpy as np
from tensor_files import MINIFLOATS, Tensor, floats


def block_maxima(w, rows, columns):
    """`columns` of None is a whole row. Blocks at the edges may be partial."""
    by_rows = np.maximum.reduceat(np.abs(w), np.arange(0, w.shape[-2], rows), axis=-2)
    return np.maximum.reduceat(by_rows, np.arange(0, w.shape[-1], columns or w.shape[-1]), axis=-1) + 1e-9


def spread(grid, w, rows, columns):
    wide = grid.repeat(rows, -2).repeat(columns or w.shape[-1], -1)
    return wide[..., : w.shape[-2], : w.shape[-1]]


def round_to_integers(w, bits, group=None, *, asymmetric=False, dtype="F32"):
    """Returns the codes, the scales, the zero points, and their meaning. The lowest code does occur."""
    half = 1 << bits - 1
    maxima = block_maxima(w, 1, group)
    scales = floats(maxima / (half - (2 if asymmetric else 0)), dtype)
    zeros = np.random.default_rng(0).integers(-2, 2, maxima.shape) * asymmetric
    scale, zero = spread(scales.values(), w, 1, group), spread(zeros, w, 1, group)
    codes = np.clip(np.rint(w / scale) + zero, -half, half - 1).astype(int)
    return codes, scales, zeros, (codes - zero) * scale


def pair_columns(codes):
    return codes[..., 0::2] & 15 | (codes[..., 1::2] & 15) << 4


def pair_rows(codes):
    return pair_columns(codes.swapaxes(-1, -2)).swapaxes(-1, -2)


def pack_words(codes, bits):
    raised = (codes + (1 << bits - 1)).reshape(*codes.shape[:-1], -1, 32 // bits)
    return (raised << np.arange(0, 32, bits)).sum(-1)


def static_input(w, largest_code):
    """Returns a scale and a zero point that suit the tiny model. Each expert's down_proj gets its own."""
    own = int(np.abs(w).sum() * 1000) % 4 if w.shape[-2:] == (128, 64) else 0
    return np.float32((16 + own) / largest_code), -9 + 5 * own


def slim_integers(w, bits=8, group=None, pack=lambda codes: codes, **options):
    codes, scales, zeros, meaning = round_to_integers(w, bits, group, **options)
    return {
        "weight": Tensor("I8", pack(codes)),
        "weight_scale": scales,
        "weight_offset": floats(zeros),
    }, meaning


def slim_static(w, bias=0, *, deq_as_bits=False, mix=False):
    tensors, meaning = slim_integers(w)
    scale, zero = static_input(w, 127)
    deq_scale = tensors["weight_scale"].values()[:, 0] * scale
    tensors |= {
        "input_scale": floats([scale]),
        "input_offset": floats([zero]),
        "deq_scale": Tensor("I64", deq_scale.view("<u4")) if deq_as_bits else floats(deq_scale),
        "quant_bias": Tensor("I32", np.rint(bias / deq_scale - zero * tensors["weight"].values().sum(-1))),
    }
    if not (deq_as_bits or mix):  # only the older writer keeps them
        del tensors["weight_scale"], tensors["weight_offset"]
    return tensors, meaning


def slim_w4a8(w, group=None, *, packed=True):
    tensors, meaning = slim_integers(w, 4, group, pair_rows if packed else lambda codes: codes)
    if group:
        first = floats(block_maxima(w, 1, None) / 127)
        tensors = {
            "weight": tensors["weight"],
            "weight_scale": first,
            "weight_offset": floats(first.values() * 0),
            "weight_scale_second": floats(tensors["weight_scale"].values() / first.values()),
            "weight_offset_second": tensors["weight_offset"],
        }
    if packed:
        tensors["scale_bias"] = floats(8 * meaning.sum(-1, keepdims=True))
    return tensors, meaning


def fp8(w, rows=1, columns=None, *, scale_name="weight_scale", static=False):
    """`rows` of None gives one scale for the tensor."""
    block = rows or w.shape[-2], columns
    scales = floats(block_maxima(w, *block) / 448)
    scale = spread(scales.values(), w, *block)
    codes, values = MINIFLOATS["F8_E4M3"].round(w / scale)
    tensors = {
        "weight": Tensor("F8_E4M3", codes),
        scale_name: scales if rows else floats(scales.items[..., 0]),
    }
    if static:
        tensors["input_scale"] = floats([static_input(w, 448)[0]])
    return tensors, values * scale


def modelopt_blocks(w):
    tensors, meaning = fp8(w, 128, 128)
    return tensors | {"weight_scale": floats(tensors["weight_scale"].items[:, None, :, None])}, meaning


def mx(w, element="F8_E4M3", name="weight"):
    kind = MINIFLOATS[element]
    exponents = np.floor(np.log2(block_maxima(w, 1, 32))) - np.floor(np.log2(kind.largest))
    scale = spread(2.0**exponents, w, 1, 32)
    codes, values = kind.round(w / scale)
    stored = Tensor("U8", pair_columns(codes)) if element == "E2M1" else Tensor(element, codes)
    return {name: stored, "weight_scale": Tensor("U8", exponents + 127)}, values * scale


def compressed_integers(w, bits, group=None, *, packed=False, asymmetric=False, g_idx=False, static=False):
    order = np.arange(w.shape[-1])
    if g_idx:
        order = np.random.default_rng(int(np.abs(w).sum() * 1000)).permutation(order)
    places = np.argsort(order)
    codes, scales, zeros, meaning = round_to_integers(
        w[..., order], bits, group, asymmetric=asymmetric, dtype="BF16"
    )
    codes = codes[..., places]
    tensors = {"weight_scale": scales}
    if packed:
        tensors["weight_packed"] = Tensor("I32", pack_words(codes, bits))
        tensors["weight_shape"] = Tensor("I64", w.shape)
    else:
        tensors["weight"] = Tensor("I8", codes)
    if asymmetric and packed:
        tensors["weight_zero_point"] = Tensor(
            "I32", pack_words(zeros.swapaxes(-1, -2), bits).swapaxes(-1, -2)
        )
    elif asymmetric:
        tensors["weight_zero_point"] = Tensor("I8", zeros)
    if g_idx:
        tensors["weight_g_idx"] = Tensor("I32", places // group)
    if static:
        scale, zero = static_input(w, 127)
        tensors |= {"input_scale": floats([scale]), "input_zero_point": Tensor("I8", [zero])}
    return tensors, meaning[..., places]
