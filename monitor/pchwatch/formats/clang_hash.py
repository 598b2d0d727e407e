"""The hashes that clang records under -fpch-validate-input-files-content."""

import struct
from collections.abc import Callable

_MASK = 2**64 - 1
_SEED = 0xFF51AFD7ED558CCD
_K0, _K1, _K2, _K3 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F, 0xC949D7C7509E6557


def xxh3(data: bytes) -> int:
    """Clang 19 and newer."""
    import xxhash

    return xxhash.xxh3_64_intdigest(data)


def hash_value(data: bytes) -> int:
    """Older versions: llvm::hash_value, a variant of CityHash that no library offers."""
    size = len(data)
    if size <= 64:
        return _short(data) & _MASK
    h3, h4, h5 = _rotate(_SEED ^ _K1, 49), _SEED * _K1 & _MASK, _shift_mix(_SEED)
    h0, h1, h2, h6 = 0, _SEED, _pair(_SEED, _K1), _pair(h4, h5)
    blocks = data[: size & ~63] + (data[-64:] if size & 63 else b"")
    for w0, w1, w2, w3, w4, w5, w6, w7 in struct.iter_unpack("<8Q", blocks):
        h0 = (_rotate(h0 + h1 + h3 + w1, 37) * _K1 & _MASK) ^ h6
        h1 = (_rotate(h1 + h4 + w6, 42) * _K1 + h3 + w5) & _MASK
        h2 = _rotate(h2 + h5, 33) * _K1 & _MASK
        h3, h4 = _half(h4 * _K1, h0 + h5, w0, w1 + w2, w3)
        h5, h6 = _half(h2 + h6, h1 + w2, w4, w5 + w6, w7)
        h0, h2 = h2, h0
    low = _pair(h3, h5) + _shift_mix(h1) * _K1 + h2
    return _pair(low, _pair(h4, h6) + _shift_mix(size) * _K1 + h0)


FUNCTIONS: tuple[Callable[[bytes], int], ...] = (xxh3, hash_value)


def function_of(major: int, format_major: int) -> Callable[[bytes], int] | None:
    """A vendor's version number may be its own, so the format's number has to agree with it."""
    if major >= 19 and format_major >= 31:
        return xxh3
    return hash_value if 13 <= major <= 16 and format_major <= 25 else None


def _rotate(value: int, count: int) -> int:
    value &= _MASK
    return (value >> count | value << (64 - count)) & _MASK


def _shift_mix(value: int) -> int:
    value &= _MASK
    return value ^ value >> 47


def _pair(low: int, high: int) -> int:
    multiplier = 0x9DDFEA08EB382D69
    first = _shift_mix((low ^ high) * multiplier)
    return _shift_mix((high ^ first) * multiplier) * multiplier & _MASK


def _half(a: int, b: int, first: int, middle: int, last: int) -> tuple[int, int]:
    a += first
    b = _rotate(b + a + last, 21) + _rotate(a + middle, 44) + a
    return (a + middle + last) & _MASK, b & _MASK


def _short(data: bytes) -> int:
    size = len(data)

    def word(at: int, width: int = 8) -> int:
        return int.from_bytes(data[at : at + width], "little")

    if size == 0:
        return _K2 ^ _SEED
    if size <= 3:
        y, z = data[0] + (data[size >> 1] << 8), size + (data[-1] << 2)
        return _shift_mix(y * _K2 ^ z * _K3 ^ _SEED) * _K2
    if size <= 8:
        return _pair(size + (word(0, 4) << 3), _SEED ^ word(size - 4, 4))
    last = word(size - 8)
    if size <= 16:
        return _pair(_SEED ^ word(0), _rotate(last + size, size)) ^ last
    if size <= 32:
        a, b, c, d = word(0) * _K1, word(8), last * _K2, word(size - 16) * _K0
        low = _rotate(a - b, 43) + _rotate(c ^ _SEED, 30) + d
        return _pair(low, a + _rotate(b ^ _K3, 20) - c + size + _SEED)

    def runner(a: int, z: int, at: int) -> tuple[int, int]:
        mixed = _rotate(a + z, 52) + _rotate(a, 37) + _rotate(a + word(at), 7)
        a += word(at) + word(at + 8)
        return a + z, mixed + _rotate(a, 31)

    v_first, v_second = runner(word(0) + (size + word(size - 16)) * _K0, word(24), 8)
    w_first, w_second = runner(word(16) + word(size - 32), last, size - 24)
    mixed = _shift_mix((v_first + w_second) * _K2 + (w_first + v_second) * _K0)
    return _shift_mix((_SEED ^ mixed * _K0) + v_second) * _K2
