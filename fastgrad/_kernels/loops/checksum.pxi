# A fast hash of 32-bit words, for noticing changed arrays. It is no defence against an adversary.

cdef enum:
    HASH_BLOCK = 128  # pairs of words

cdef uint64_t keys[HASH_BLOCK]


cdef void choose_keys() noexcept:
    cdef uint64_t state = 1
    for i in range(HASH_BLOCK):
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        keys[i] = state ^ state >> 32


cdef uint64_t hash_words(const uint32_t* words, Py_ssize_t n) noexcept nogil:
    """After NH (Black et al., 1999): each pair of words, offset by its key, is one product."""
    cdef uint64_t pair = 0, total = words[n - 1] if n % 2 else 0
    cdef Py_ssize_t pairs = n // 2
    while pairs > 0:
        total *= 0x9e3779b97f4a7c15ULL
        for i in range(min(pairs, <Py_ssize_t>HASH_BLOCK)):
            memcpy(&pair, words + 2 * i, 8)
            pair += keys[i]
            total += (pair & 0xffffffffULL) * (pair >> 32)
        words += 2 * HASH_BLOCK
        pairs -= HASH_BLOCK
    return total


choose_keys()
register("hash_words", <void*>hash_words, <void*>hash_words)
