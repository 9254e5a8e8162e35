# Vectors of VECTOR_BYTES, which the build sets for each instruction set. Cython treats them as
# scalars, so `a * b + c` is written as usual; C macros provide what it cannot express.

cdef extern from * nogil:
    """
    typedef float vfloat __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
    typedef double vdouble __attribute__((vector_size(VECTOR_BYTES), aligned(8)));
    typedef float quad_float __attribute__((vector_size(16), aligned(4)));
    typedef double quad_double __attribute__((vector_size(32), aligned(8)));
    #define splat_float(x) ((float)(x) - (vfloat){0})
    #define splat_double(x) ((double)(x) - (vdouble){0})
    #define blend(mask, a, b) \
        ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))
    #if VECTOR_BYTES == 64
    #define ZIP(a, b, i) a[i], b[i], a[i + 1], b[i + 1], a[i + 2], b[i + 2], a[i + 3], b[i + 3]
    #define zip_floats(a, b, i) ((vfloat){ZIP(a, b, i), ZIP(a, b, i + 4)})
    #define zip_doubles(a, b, i) ((vdouble){ZIP(a, b, i)})
    #else
    #define zip_floats(a, b, i) (a)  /* unreachable */
    #define zip_doubles(a, b, i) (a)
    #endif
    #if defined(__AVX2__)
    #include <immintrin.h>
    #endif
    #if defined(__AVX512F__)
    #define first_bytes(n) ((__mmask16)((1u << (n) / 4) - 1))
    #define load_part(to, from, n) \
        _mm512_storeu_ps(to, _mm512_maskz_loadu_ps(first_bytes(n), from))
    #define store_part(to, from, n) \
        _mm512_mask_storeu_ps(to, first_bytes(n), _mm512_loadu_ps(from))
    #else
    #define store_part(to, from, n) do { int at_ = 0; \
        if (VECTOR_BYTES > 16 && (n) & 16) { memcpy(to, from, 16); at_ = 16; } \
        if ((n) & 8) { memcpy((char*)(to) + at_, (char*)(from) + at_, 8); at_ += 8; } \
        if ((n) & 4) memcpy((char*)(to) + at_, (char*)(from) + at_, 4); } while (0)
    #define load_bytes(to, from, n) \
        do { memset(to, 0, VECTOR_BYTES); store_part(to, from, n); } while (0)
    /* AVX2's masked store is slow on AMD. Its masked load is not, but sanitizers ignore it, and
       QEMU faults where the masked lanes cross a page boundary. */
    #if defined(__AVX2__) && !FASTGRAD_CHECKED
    #define first_bytes(n) \
        _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
    #define load_part(to, from, n) do { \
        if (__builtin_expect((uintptr_t)(from) % 4096 > 4096 - 32, 0)) load_bytes(to, from, n); \
        else _mm256_storeu_ps((float*)(to), _mm256_maskload_ps((float*)(from), first_bytes(n))); \
        } while (0)
    #else
    #define load_part load_bytes
    #endif
    #endif
    #define mix(a, i, j, b, k, l) ((__typeof__(a)){a[i], a[j], b[k], b[l]})
    #if defined(__AVX2__) && VECTOR_BYTES == 32
    #define load_halves(low, high) ((vfloat)_mm256_loadu2_m128(high, low))
    #define mix_halves(a, i, j, b, k, l) \
        ((vfloat)_mm256_shuffle_ps(a, b, _MM_SHUFFLE(l, k, j, i)))
    #else
    #define load_halves(low, high) splat_float(0)  /* unreachable */
    #define mix_halves(a, i, j, b, k, l) ((a) + (b))
    #endif
    """
    enum: VECTOR_BYTES
    ctypedef float vfloat
    ctypedef double vdouble
    ctypedef float quad_float
    ctypedef double quad_double
    vfloat splat_float(double x)
    vdouble splat_double(double x)
    vfloat zip_floats(vfloat a, vfloat b, int first)
    vdouble zip_doubles(vdouble a, vdouble b, int first)
    # For fewer bytes than a vector has. Loading fills the rest of the vector with zeros.
    void load_part(void* vector, const void* source, size_t count)
    void store_part(void* target, const void* vector, size_t count)
    # This macro accepts any vector type; `double` only satisfies Cython.
    double mix(double a, int i, int j, double b, int k, int m)
    vfloat load_halves(const float* low, const float* high)
    vfloat mix_halves(vfloat a, int i, int j, vfloat b, int k, int m)

ctypedef fused vector:
    vfloat
    vdouble

ctypedef fused quad:
    quad_float
    quad_double


cdef inline void splat(vector* target, real x) noexcept nogil:
    if vector is vfloat:
        target[0] = splat_float(x)
    else:
        target[0] = splat_double(x)
