//! Codes whose scale and zero point follow from the range of the floats.

use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use super::tasks::in_parts;
use crate::buffers::Parts;
use crate::level::vectorize;
use crate::simd::lanes::held;
use crate::{Kernel, Level, Operands};

/// Turns a float's bits into an integer of the same order, and back. NaN lies beyond both ends.
#[inline(always)]
fn ordered(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

/// The nearest code. Adding 2²³ leaves a whole number in the low bits, and NaN becomes 0.
#[inline(always)]
fn code(steps: f32, zero: f32) -> u8 {
    (held(steps.round_ties_even() + zero, 0.0, 255.0) + 8388608.0).to_bits() as u8
}

/// Reads `len` of `f32`. Writes their `u8` codes, and then the scale and the zero point if wanted.
pub fn quantize_by_range(level: Level, len: usize, wanted: [bool; 2]) -> Kernel {
    let name = format!("quantize {len} by range");
    Kernel::new(name, move |Operands { reads, writes, .. }, threads| {
        let x = &bytemuck::cast_slice::<_, f32>(reads[0])[..len];
        let ends = [AtomicI32::new(0), AtomicI32::new(0)];
        in_parts(threads, len, 2, |part| {
            vectorize!(level, _simd => {
                let keys = x[part].iter().map(|x| ordered(x.to_bits() as i32));
                let (least, greatest) = keys.fold((0, 0), |(a, b), key| (key.min(a), key.max(b)));
                ends[0].fetch_min(least, Relaxed);
                ends[1].fetch_max(greatest, Relaxed);
            })
        });
        let [least, greatest] = ends.map(|end| f32::from_bits(ordered(end.into_inner()) as u32));
        let scale = if least == greatest { 1.0 } else { (greatest - least) / 255.0 };
        let zero = code(-least / scale, 0.0);
        if wanted[0] {
            writes[1][..4].copy_from_slice(&scale.to_ne_bytes());
        }
        if wanted[1] {
            writes[1 + usize::from(wanted[0])][0] = zero;
        }
        let codes = Parts::new(writes[0]);
        in_parts(threads, len, 2, |part| {
            vectorize!(level, _simd => {
                // SAFETY: each part belongs to one task.
                for (to, x) in unsafe { codes.get(part.clone()) }.iter_mut().zip(&x[part]) {
                    *to = code(x / scale, zero.into());
                }
            })
        });
    })
}
