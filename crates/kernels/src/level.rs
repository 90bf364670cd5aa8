//! The choice of instruction set.

use std::fmt;
use std::str::FromStr;

use seafan_tensor::{Error, error};

/// Whether the baseline is WebAssembly's vectors.
pub(crate) const IS_SIMD128: bool = cfg!(target_feature = "simd128");

/// An instruction set that kernels are compiled for, and that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    name: &'static str,
    pub(crate) simd: fearless_simd::Level,
    /// Whether it has ARM's dot product of bytes, for which `fearless_simd` has no level.
    pub(crate) has_sdot: bool,
    /// Whether it has a dot product of `bf16` pairs.
    pub(crate) has_pairs: bool,
}

impl Level {
    /// The levels that this processor has, fastest first. The last is `portable`, which uses only
    /// what every processor of the target architecture has. WebAssembly has one level, which is
    /// `simd128` if the build has that target feature.
    pub fn available() -> Vec<Level> {
        let (mut levels, baseline) = (Vec::new(), fearless_simd::Level::baseline());
        let level = |name, simd| Level { name, simd, has_sdot: false, has_pairs: false };
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        {
            use fearless_simd::Level::{Avx2, Avx512};
            let best = fearless_simd::Level::new();
            let has_pairs = std::arch::is_x86_feature_detected!("avx512bf16");
            let wide = |simd| Level { has_pairs, ..level("avx512", Avx512(simd)) };
            levels.extend(best.as_avx512().map(wide));
            levels.extend(best.as_avx2().map(|simd| level("avx2", Avx2(simd))));
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            let has_pairs = std::arch::is_aarch64_feature_detected!("bf16");
            levels.push(Level { has_sdot: true, has_pairs, ..level("dotprod", baseline) });
        }
        levels.push(level(if IS_SIMD128 { "simd128" } else { "portable" }, baseline));
        levels
    }

    /// The fastest level that this processor has.
    pub fn best() -> Level {
        Level::available()[0]
    }

    pub(crate) fn vector_bytes(self) -> usize {
        fn bytes<S: fearless_simd::Simd>(_: S) -> usize {
            size_of::<S::u8s>()
        }
        crate::level::vectorize!(self, simd => bytes(simd))
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(name: &str) -> Result<Level, Error> {
        let levels = Level::available();
        let all = Vec::from_iter(levels.iter().map(|level| level.name)).join(", ");
        levels.into_iter().find(|level| level.name == name).ok_or_else(|| {
            error!(Device, "`{name}` is not an instruction set of this processor, which has: {all}")
        })
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// Evaluates `$body` with `$simd` bound to the level's token, in a function compiled for that
/// level. All that `$body` calls must be `#[inline(always)]`, or it is compiled for the baseline.
/// Unlike `fearless_simd::dispatch!`, this makes no fourth copy for SSE4.2.
macro_rules! vectorize {
    ($level:expr, $simd:ident => $body:expr) => {
        match $level.simd {
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            fearless_simd::Level::Avx512($simd) => $crate::level::vectorize!(@with $simd => $body),
            #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
            fearless_simd::Level::Avx2($simd) => $crate::level::vectorize!(@with $simd => $body),
            _ => {
                let $simd = $crate::level::portable();
                $crate::level::vectorize!(@with $simd => $body)
            }
        }
    };
    (@with $simd:ident => $body:expr) => {
        fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body)
    };
}
pub(crate) use vectorize;

/// The token of the architecture's baseline: SSE2, NEON, SIMD128, or plain scalar code.
#[inline(always)]
pub(crate) fn portable() -> impl fearless_simd::Simd {
    #[cfg(target_arch = "x86_64")]
    return fearless_simd::Level::baseline().as_sse2().expect("x86-64 has SSE2");
    #[cfg(target_arch = "aarch64")]
    return fearless_simd::Level::baseline().as_neon().expect("AArch64 has NEON");
    #[cfg(target_feature = "simd128")]
    return fearless_simd::wasm32::WasmSimd128::assume_supported();
    #[cfg(not(any(
        target_arch = "x86_64",
        target_arch = "aarch64",
        target_feature = "simd128"
    )))]
    return fearless_simd::Fallback::new();
}
