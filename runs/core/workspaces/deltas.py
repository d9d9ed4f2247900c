"""A large file or folder as its difference from an earlier version, so that it is stored once."""

import zlib

import zstandard

from runs.core.workspaces.objects import Stored

# Below this, a difference saves too little. Above it, making one takes too much memory.
SMALLEST, LARGEST = 8 * 1024, 64 * 2**20
# Differences grow, since each is from the same base. Past this share, an object is the next base.
_MOST_OF_THE_WHOLE = 0.25


def between(base: Stored, new: Stored) -> bytes | None:
    """Return what makes `new` out of `base`, or None if it is better stored whole."""
    window = (base.size + new.size).bit_length()
    options = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=window, hash_log=min(window, 24), chain_log=min(window, 24)
    )
    compressor = zstandard.ZstdCompressor(compression_params=options, dict_data=_dictionary(base))
    delta = compressor.compress(new.content)
    return delta if len(delta) < _MOST_OF_THE_WHOLE * len(new.compressed) else None


def applied(base: Stored | None, delta: Stored) -> Stored:
    """Return the whole object. If either part is damaged, the result is not `is_intact`."""
    try:
        decompressor = zstandard.ZstdDecompressor(base and _dictionary(base), 2**30)
        return delta._replace(
            compressed=zlib.compress(decompressor.decompress(delta.compressed), 0)
        )
    except (zstandard.ZstdError, zlib.error):
        return delta


def _dictionary(base: Stored) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base.content, zstandard.DICT_TYPE_RAWCONTENT)
