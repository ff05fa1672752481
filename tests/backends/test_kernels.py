"""Each kernel against plain arithmetic, for every instruction set that this machine runs."""

import random

import gguf
import numpy as np
import pytest
import torch

from localchat.backends.kernels.library import Attention, Dtype, Format, Heads, PackedMatrix
from localchat.backends.torch.matrix import rotate
from localchat.backends.torch.own_kernels import DTYPES, own_linear
from localchat.models.torch.quantizer import quantize_matrix

# Where each type keeps its float16 scales. Any other bytes make a valid block.
SCALES = {"Q8_0": [0], "Q4_0": [0], "Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208]}
TOKENS = (1, 2, 3, 4, 5, 6, 7, 13, 101, 200)


class GgufMatrix:
    def __init__(self, kernels, name, rows, blocks, rng, fill=None):
        kind = gguf.GGMLQuantizationType[name]
        columns, size = gguf.GGML_QUANT_SIZES[kind]
        data = rng.integers(0, 256, (rows, blocks, size), np.uint8)
        if fill is not None:
            data[:] = fill
        for at in SCALES[name]:
            data[..., at : at + 2] = rng.normal(0, 0.01, (rows, blocks, 1)).astype(np.float16).view(np.uint8)
        self.stored, self.data = data.reshape(rows, -1), data.reshape(rows, -1).copy()
        self.weights = gguf.dequantize(self.stored, kind).astype(np.float64)
        self.packed = PackedMatrix(self.data.ctypes.data, None, Format[name], rows, blocks * columns)
        self.kernels = kernels
        assert kernels.pack(self.packed, False)

    def times(self, x):
        out = np.full((len(x) + 1, len(self.data)), 7, np.float32)
        assert self.kernels.matmul(self.packed, x.ctypes.data, out.ctypes.data, len(x), Dtype.FLOAT32)
        assert (out[-1] == 7).all()
        return out[:-1]


def whole_inputs(rng, tokens, columns, block=32):
    """Inputs that rounding to bytes leaves as they are, so that the product can be held to float32's own error."""
    x = rng.integers(-127, 128, (tokens, columns // block, block))
    x[..., 5] = 127
    return (x * 2.0 ** rng.integers(-9, -4, (*x.shape[:2], 1))).reshape(tokens, -1).astype(np.float32)


def worst(found, wanted):
    return np.abs(np.asarray(found, np.float64) - wanted).max() / np.abs(wanted).max()


@pytest.mark.parametrize("name", SCALES)
def test_gguf_matmul_equals_plain_arithmetic(kernels, name):
    rng = np.random.default_rng(0)
    for rows, blocks in [(1, 1), (32, 2), (64, 17), *rng.integers(1, [150, 6 if "K" in name else 50], (5, 2)).tolist()]:
        matrix = GgufMatrix(kernels, name, rows, blocks, rng)
        x = whole_inputs(rng, max(TOKENS), matrix.weights.shape[1], 256 if "K" in name else 32)
        together = matrix.times(x)
        assert worst(together, x @ matrix.weights.T) < 1e-5
        for tokens in TOKENS:
            assert np.array_equal(matrix.times(x[-tokens:]), together[-tokens:])


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("fill", [0x00, 0x7F, 0x80, 0xFF])
def test_the_largest_codes_and_inputs_do_not_overflow(kernels, name, fill):
    matrix = GgufMatrix(kernels, name, 32, 2, np.random.default_rng(0), fill)
    x = np.repeat(np.float32([[127], [-127]] * 4), matrix.weights.shape[1], axis=1)
    wanted = x @ matrix.weights.T
    for tokens in (2, 8):
        assert np.abs(matrix.times(x[:tokens]) - wanted[:tokens]).max() <= 1e-5 * np.abs(wanted).max()


def test_ordinary_inputs_lose_little_and_odd_ones_stay_what_they_are(kernels):
    rng = np.random.default_rng(0)
    matrix = GgufMatrix(kernels, "Q8_0", 40, 8, rng)
    x = rng.normal(size=(5, 256)).astype(np.float32)
    x[1] *= 1e20
    x[2], x[3, 9], x[4, 200] = 0, np.nan, np.inf
    found = matrix.times(x)
    assert max(worst(found[row], x[row] @ matrix.weights.T) for row in (0, 1)) < 0.015
    assert not found[2].any()
    assert not np.isfinite(found[3:]).any()


@pytest.mark.parametrize("name", SCALES)
def test_packing_can_be_read_and_undone(kernels, name):
    matrix = GgufMatrix(kernels, name, 70, 3, np.random.default_rng(0))
    row = np.empty_like(matrix.stored[0])
    for index, wanted in enumerate(matrix.stored):
        kernels.read_row(matrix.packed, index, row.ctypes.data)
        assert np.array_equal(row, wanted)
    assert not np.array_equal(matrix.data, matrix.stored)
    assert kernels.pack(matrix.packed, True)
    assert np.array_equal(matrix.data, matrix.stored)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("bits", [8, 4])
def test_torch_matmul_equals_plain_arithmetic(kernels, bits, dtype):
    generator = torch.Generator().manual_seed(0)
    for rows, columns in [(1, 32), (100, 96), (64, 192), (47, 1152)]:
        matrix = quantize_matrix(torch.randn(rows, columns, generator=generator), bits)
        linear = own_linear(kernels, matrix)
        x = torch.randn(1, max(TOKENS), columns, generator=generator).to(dtype)
        x[..., 5] *= 40
        together = linear(x)
        assert together.dtype == dtype
        wanted = rotate(x.double()) @ matrix.dequantize(torch.float64).T
        assert (together[0] - wanted).norm() < 0.012 * wanted.norm()
        for tokens in TOKENS:
            assert torch.equal(linear(x[:, -tokens:]), together[:, -tokens:])
        assert torch.equal(linear(x[:, ::2]), together[:, ::2])


def attend(kernels, query, keys, values, window=0, mask=None, cells=None):
    """Each tensor is (tokens, heads, size)."""
    out = torch.empty_like(query)
    tensors = [Heads(t.data_ptr(), *(s * t.itemsize for s in t.stride()[:2])) for t in (query, keys, values, out)]
    length, (tokens, heads, size) = len(keys if mask is None else mask[0]), query.shape
    pointers = [None if tensor is None else tensor.data_ptr() for tensor in (mask, cells)]
    dtypes = DTYPES[query.dtype], DTYPES[keys.dtype]
    sizes = tokens, length, heads, keys.shape[1], size
    assert kernels.attention(Attention(*tensors, *dtypes, *sizes, size**-0.5, window, *pointers))
    return out


def plain_attention(query, keys, values, mask):
    group = query.shape[1] // keys.shape[1]
    keys, values = (tensor.double().repeat_interleave(group, 1) for tensor in (keys, values))
    scores = torch.einsum("thd,khd->htk", query.double(), keys) * query.shape[2] ** -0.5 + mask
    return torch.einsum("htk,khd->thd", scores.softmax(-1).nan_to_num(), values).numpy()


def attention_inputs(seed, size, dtype, cache_dtype):
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    tokens, kv_heads, group = rng.choice([1, 2, 5, 16, 17, 70]), rng.randint(1, 3), rng.choice([1, 2, 3, 8])
    length = tokens + rng.choice([0, 3, 64, 256 - tokens, 600])
    query = 3 * torch.randn(tokens, kv_heads * group, size, generator=generator)
    keys, values = torch.randn(2, length, kv_heads, size, generator=generator).to(cache_dtype)
    return rng, generator, query.to(dtype), keys, values


@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-5), (torch.bfloat16, 5e-3)])
def test_causal_and_sliding_attention_equal_plain_arithmetic(kernels, size, dtype, tolerance):
    for seed in range(10):
        rng, _, query, keys, values = attention_inputs(size + seed, size, dtype, dtype)
        window = rng.choice([0, 0, 1, 16, 300])
        behind = torch.arange(len(keys) - len(query), len(keys))[:, None] - torch.arange(len(keys))
        mask = torch.where((behind >= 0) & (behind < (window or len(keys))), 0, -torch.inf)
        found = attend(kernels, query, keys, values, window)
        assert worst(found.float(), plain_attention(query, keys, values, mask)) < tolerance
        for tokens in (1, 3):
            assert torch.equal(attend(kernels, query[-tokens:], keys, values, window), found[-tokens:])


def test_an_image_encoders_attention_sees_every_key(kernels):
    for seed in range(5):
        _, _, query, keys, values = attention_inputs(seed, 64, torch.float32, torch.float16)
        wanted = plain_attention(query, keys, values, torch.zeros(len(query), len(keys)))
        assert np.abs(attend(kernels, query, keys, values, window=-1).numpy() - wanted).max() < 1e-4


@pytest.mark.parametrize("size", [64, 128, 256])
def test_masked_attention_over_a_shared_cache_equals_plain_arithmetic(kernels, size):
    for seed in range(10):
        _, generator, query, keys, values = attention_inputs(size + seed, size, torch.float32, torch.float16)
        cells = torch.randperm(len(keys), generator=generator).int()
        mask = torch.randn(len(query), len(keys), generator=generator).half()
        mask[mask < -0.5] = mask[:, 70:200] = mask[1:2] = -torch.inf  # some keys, a run of them, and a whole query
        wanted = plain_attention(query, keys[cells], values[cells], mask)
        keys[cells[70:200]] = values[cells[70:200]] = torch.nan  # another sequence's
        cells[150:200] = -1
        found = attend(kernels, query, keys, values, mask=mask, cells=cells)
        assert np.abs(found.numpy() - wanted).max() < 1e-4


def test_results_do_not_depend_on_the_threads(kernels):
    rng = np.random.default_rng(0)
    matrix = GgufMatrix(kernels, "Q4_0", 300, 8, rng)
    x = whole_inputs(rng, 9, 256)
    wanted = matrix.times(x)
    for threads in [1, 7, 2, 5] * 50:  # more than there are cores, so that some are always away
        kernels.set_threads(threads)
        assert np.array_equal(matrix.times(x), wanted)
