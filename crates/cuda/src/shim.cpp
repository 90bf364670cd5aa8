// Lets a generated kernel compile and run on the host. Blocks run one after another. If a kernel
// has barriers, each of a block's threads is a fibre, and a barrier passes control to the next.

#undef _FORTIFY_SOURCE
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static thread_local
#define __align__(bytes)

#define BOTH(name) \
    static float name(float x) { return __builtin_##name##f(x); } \
    static double name(double x) { return __builtin_##name(x); }
#define BOTH2(name) \
    static float name(float x, float y) { return __builtin_##name##f(x, y); } \
    static double name(double x, double y) { return __builtin_##name(x, y); }

namespace cuda {

BOTH(fabs) BOTH(floor) BOTH(ceil) BOTH(rint) BOTH(sqrt) BOTH(exp) BOTH(expm1) BOTH(log) BOTH(log1p)
BOTH(erf) BOTH(sin) BOTH(cos) BOTH(tan) BOTH(asin) BOTH(acos) BOTH(atan) BOTH(sinh) BOTH(cosh)
BOTH(tanh) BOTH(asinh) BOTH(acosh) BOTH(atanh) BOTH(cbrt) BOTH(log2) BOTH(log10)
BOTH2(fmod) BOTH2(pow) BOTH2(atan2)
template <class T> T fma(T a, T b, T c) { return a * b + c; }

static float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
static unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
static double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
static float from_f16(unsigned short x) { return __builtin_bit_cast(_Float16, x); }
static unsigned short to_f16(float x) { return __builtin_bit_cast(unsigned short, (_Float16)x); }
static int __ffs(int x) { return __builtin_ffs(x); }

template <class T> T atomicCAS(T* place, T expected, T value) {
    T old = *place;
    if (old == expected) *place = value;
    return old;
}

static thread_local struct { unsigned x; } threadIdx, blockIdx;
static thread_local jmp_buf scheduler, *fibres;
static thread_local void (*body)(char**);
static thread_local char** arguments;
static thread_local unsigned finished;

// `swapcontext` makes a system call, so it only starts the fibres, and these jumps switch them.
static void pass(jmp_buf from, jmp_buf to) { if (!_setjmp(from)) _longjmp(to, 1); }
static void __syncthreads() { pass(fibres[threadIdx.x], scheduler); }

template <class T> T __shfl_xor_sync(unsigned, T x, int mask) {
    static thread_local T shared[1024];
    shared[threadIdx.x] = x;
    __syncthreads();
    T other = shared[threadIdx.x ^ mask];
    __syncthreads();
    return other;
}

static void run(void (*kernel)(char**), char** given, unsigned blocks, unsigned threads, bool barriers) {
    const unsigned stack_bytes = 32768;
    char* stacks = (char*)malloc(barriers * threads * stack_bytes);
    fibres = (jmp_buf*)malloc(barriers * threads * sizeof(jmp_buf));
    body = kernel, arguments = given;
    for (threadIdx.x = 0; barriers && threadIdx.x < threads; threadIdx.x++) {
        ucontext_t fibre;
        getcontext(&fibre);
        fibre.uc_stack = {stacks + threadIdx.x * stack_bytes, 0, stack_bytes};
        makecontext(&fibre, [] { for (;; finished++) __syncthreads(), body(arguments); }, 0);
        if (!_setjmp(scheduler)) setcontext(&fibre);
    }
    // The last block goes first, to show up a kernel that counts on their order.
    for (blockIdx.x = blocks; blockIdx.x--;) {
        for (finished = 0; finished < threads;) {
            for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
                if (barriers) pass(scheduler, fibres[threadIdx.x]); else kernel(given), finished++;
            // On a GPU, a barrier that only some threads reach would hang.
            if (finished % threads) abort();
        }
    }
    free(stacks), free(fibres);
}

}
