"""How large each kind of quantized weights comes out, and which to choose when the user did not."""

from collections.abc import Mapping

# Bits a weight over a whole model, with its scales and the tensors that a type keeps wider.
_BITS = {
    "int8": 8.1, "int4": 5.2, "f32": 32, "f16": 16, "bf16": 16, "q8_0": 8.5, "q6_k": 6.6, "q5_1": 6.1, "q5_k_m": 5.7,
    "q5_k_s": 5.6, "q5_0": 5.6, "q4_1": 5.1, "q4_k_m": 4.9, "q4_k_s": 4.7, "q4_0": 4.6, "iq4_nl": 4.7, "iq4_xs": 4.4,
    "q3_k_l": 4.3, "q3_k_m": 4.0, "q3_k_s": 3.6, "q2_k": 3.2,
}  # fmt: skip
_FOUR_BIT = ("q4_k_m", "ud-q4_k_xl", "q4_k_s", "iq4_xs", "q4_0", "int4")
_K_BLOCK = 256
# What is made when no tag is given, or offered in place of something too large. The better backend comes first.
USUAL_QUANTS = {"gguf": ("q8_0", "q4_k_m"), "torch": ("int8", "int4")}
# The GGUF types whose matrices are all encoded alike. The others mix encodings, by llama.cpp's own rules.
UNIFORM_TYPES = ("f32", "f16", "bf16", "q8_0")


def bits_per_weight(quant: str) -> float:
    digits = [char for char in quant if char.isdigit()]
    return _BITS.get(quant) or (int(digits[0]) + 0.7 if digits else 16)


def quantized_size(parameters: int, quant: str, width: int = _K_BLOCK, vocab: int = 0) -> int:
    """A vocabulary's table is kept at 6 bits or more, which matters in a small model."""
    bits, table = bits_per_weight(quant), min(width * vocab, parameters)
    table_bits = max(bits, _BITS["q8_0" if width % _K_BLOCK or quant == "int4" else "q6_k"]) if bits < 8 else bits
    if "_k" in quant and width % _K_BLOCK:
        bits = min(bits * 1.25, _BITS["q8_0"])  # llama.cpp falls back to wider types for such rows
    return round(((parameters - table) * bits + table * table_bits) / 8)


def best_quant(sizes: Mapping[str, int], limit: int) -> str:
    """8 bits while they stay under `limit` bytes, else 4 bits, else the largest under the limit, else the smallest."""
    by_size = sorted(sizes, key=sizes.__getitem__)
    under = [quant for quant in reversed(by_size) if sizes[quant] <= limit]
    eight_bit = [quant for quant in ("q8_0", "int8") if quant in under]
    return [*eight_bit, *(quant for quant in _FOUR_BIT if quant in sizes), *under, *by_size][0]
