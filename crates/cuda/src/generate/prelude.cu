// What generated kernels share. It includes no header, so NVRTC needs no toolkit.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
// The 16-bit floats are only stored, so these hold their bits.
typedef u16 f16;
typedef u16 bf16;

#define INLINE static __device__ __forceinline__

template <class T, class I> INLINE T& at(char* buffer, I index) { return ((T*)buffer)[index]; }
template <class T, class I> INLINE T at(const char* buffer, I index) { return ((const T*)buffer)[index]; }

#ifdef __CUDACC_RTC__
INLINE f32 from_f16(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
INLINE f16 to_f16(f32 x) { f16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }
#endif
INLINE f32 from_bf16(bf16 x) { return __uint_as_float((u32)x << 16); }
INLINE bf16 to_bf16(f32 x) {
    u32 bits = __float_as_uint(x);
    return x != x ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

// Truncates and saturates, with NaN as 0.
template <class T, class F> INLINE T saturate(F x, T least, T greatest) {
    return x != x ? (T)0 : x <= (F)least ? least : x >= (F)greatest ? greatest : (T)x;
}

// The hardware's own drop NaN.
template <class T> INLINE T greater_of(T a, T b) { return a > b || a != a ? a : b; }
template <class T> INLINE T lesser_of(T a, T b) { return a < b || a != a ? a : b; }

template <class T> INLINE bool is_minus_one(T x) { return x < 0 && x == (T)-1; }

template <class T> INLINE T integer_power(T base, T exponent) {
    if (exponent < 0) return base == 1 || is_minus_one(base) ? (exponent & 1 ? base : (T)1) : (T)0;
    u64 power = 1;
    for (u64 square = base, left = exponent; left; left >>= 1, square *= square)
        if (left & 1) power *= square;
    return (T)power;
}

INLINE f32 flush(f32 x) { return fabs(x) < 1.17549435e-38f ? 0 : x; }
INLINE f64 flush(f64 x) { return fabs(x) < 2.2250738585072014e-308 ? 0 : x; }

INLINE u64 split_mix(u64 seed, u64 index) {
    u64 z = seed + (index + 1) * 0x9E3779B97F4A7C15ull;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
    return z ^ (z >> 31);
}

// Checked indices are in range. After a failed check they are not, and must still be safe.
INLINE u64 clamp_index(i64 index, u64 size) { return (u64)index < size ? index : 0; }

// The value of the thread in this warp whose number differs by `mask`.
template <class T> INLINE T from_lane(T x, int mask) { return (T)__shfl_xor_sync(~0u, +x, mask); }
