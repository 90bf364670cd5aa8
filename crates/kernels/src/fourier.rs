//! Fourier transforms, on `rustfft` and `realfft`.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use realfft::RealFftPlanner;
use rustfft::num_complex::Complex;
use rustfft::num_traits::Float;
use rustfft::{FftDirection, FftNum, FftPlanner};
use seafan_tensor::DType;

use crate::buffers::Parts;
use crate::split::{nth_block, share, worthwhile_tasks};
use crate::{Kernel, Operands, Threads};

/// Along an outer axis, so many neighbouring signals are gathered and transformed together.
const NEIGHBOURS: usize = 16;

/// A transform of row-major `[outer, len, inner]` signals.
#[derive(Clone, Copy)]
pub struct Transform {
    /// The three sizes. For real signals, `inner` is 1.
    pub sizes: [usize; 3],
    /// Whether the signals are real, and their spectra only the first halves.
    pub real: bool,
    /// Whether it goes from spectra to signals.
    pub inverse: bool,
    /// Whether it divides by `len`.
    pub scaled: bool,
}

trait Part: FftNum + Float + Pod {}
impl<T: FftNum + Float + Pod> Part for T {}

impl Transform {
    /// The kernel for `f32` or `f64`.
    pub fn kernel(self, dtype: DType) -> Kernel {
        match (dtype, self.real) {
            (DType::F64, true) => self.of_reals::<f64>(),
            (DType::F64, false) => self.of_complex::<f64>(),
            (_, true) => self.of_reals::<f32>(),
            (_, false) => self.of_complex::<f32>(),
        }
    }

    fn description(&self) -> String {
        let [outer, len, inner] = self.sizes;
        let (real, inverse) =
            (if self.real { "real " } else { "" }, if self.inverse { "inverse " } else { "" });
        format!("{inverse}{real}Fourier transforms, {} of {len}", outer * inner)
    }

    fn flops_each(&self) -> usize {
        5 * self.sizes[1] * (self.sizes[1].ilog2() as usize + 1)
    }

    fn scale<T: Part>(&self, values: &mut [T]) {
        if let Some(factor) = T::from_f64(1.0 / self.sizes[1] as f64).filter(|_| self.scaled) {
            values.iter_mut().for_each(|value| *value = *value * factor);
        }
    }

    fn of_reals<T: Part>(self) -> Kernel {
        const SIZED: &str = "the buffers have the plan's sizes";
        let ([count, len, _], mut planner) = (self.sizes, RealFftPlanner::<T>::new());
        // The library spoils its input, so that is a copy at the start of the scratch.
        let copy = (len + 2) * size_of::<T>();
        let sizes = |own: usize| [count, self.flops_each() / 2, copy + own * size_of::<[T; 2]>()];
        if !self.inverse {
            let plan = planner.plan_fft_forward(len);
            return Kernel::for_each_item(
                self.description(),
                sizes(plan.get_scratch_len()),
                move |operands, _| {
                    let (signal, rest) = operands.scratch.split_at_mut(operands.reads[0].len());
                    signal.copy_from_slice(operands.reads[0]);
                    let (spectrum, rest) = (&mut *operands.writes[0], complex(rest));
                    plan.process_with_scratch(cast_slice_mut(signal), complex(spectrum), rest)
                        .expect(SIZED);
                    self.scale::<T>(cast_slice_mut(spectrum));
                },
            );
        }
        let plan = planner.plan_fft_inverse(len);
        Kernel::for_each_item(
            self.description(),
            sizes(plan.get_scratch_len()),
            move |operands, _| {
                let (spectrum, rest) = operands.scratch.split_at_mut(operands.reads[0].len());
                spectrum.copy_from_slice(operands.reads[0]);
                let (spectrum, signal) =
                    (complex::<T>(spectrum), cast_slice_mut(operands.writes[0]));
                spectrum[0].im = T::zero();
                if len.is_multiple_of(2) {
                    spectrum[len / 2].im = T::zero();
                }
                plan.process_with_scratch(spectrum, signal, complex(rest)).expect(SIZED);
                self.scale(signal);
            },
        )
    }

    fn of_complex<T: Part>(self) -> Kernel {
        let [outer, len, inner] = self.sizes;
        let direction = if self.inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let (plan, size) = (FftPlanner::<T>::new().plan_fft(len, direction), size_of::<[T; 2]>());
        if inner == 1 {
            let sizes = [outer, self.flops_each(), plan.get_inplace_scratch_len() * size];
            return Kernel::for_each_item(self.description(), sizes, move |operands, _| {
                operands.writes[0].copy_from_slice(operands.reads[0]);
                plan.process_with_scratch(complex(operands.writes[0]), complex(operands.scratch));
                self.scale::<T>(cast_slice_mut(operands.writes[0]));
            });
        }
        let (width, strips) = (NEIGHBOURS.min(inner), inner.div_ceil(NEIGHBOURS));
        // Lines that lay a power of two apart would share their places in the cache.
        let pitch = len.next_multiple_of(16) + 8;
        let bytes = ((width * pitch + plan.get_inplace_scratch_len()) * size).next_multiple_of(64);
        let flops = (outer * inner).saturating_mul(self.flops_each());
        let run = move |Operands { reads, writes, scratch }: Operands<'_, '_>,
                        threads: &Threads| {
            let given: &[[T; 2]] = cast_slice(reads[0]);
            let (result, scratch) =
                (Parts::<[T; 2]>::new(cast_slice_mut(writes[0])), Parts::new(scratch));
            share(threads, outer * strips, worthwhile_tasks(flops), |units, thread| {
                // SAFETY: tasks that overlap in time have different thread numbers.
                let scratch = unsafe { scratch.get(thread * bytes..(thread + 1) * bytes) };
                for unit in units {
                    let strip = nth_block(unit % strips, NEIGHBOURS, inner);
                    let (lines, rest) = scratch.split_at_mut(strip.len() * pitch * size);
                    let row = |sample: usize| {
                        let start = (unit / strips * len + sample) * inner;
                        start + strip.start..start + strip.end
                    };
                    let numbers: &mut [[T; 2]] = cast_slice_mut(lines);
                    for sample in 0..len {
                        let each = given[row(sample)].iter().enumerate();
                        each.for_each(|(line, own)| numbers[line * pitch + sample] = *own);
                    }
                    for line in numbers.chunks_mut(pitch).map(|own| &mut own[..len]) {
                        plan.process_with_scratch(complex(cast_slice_mut(line)), complex(rest));
                        self.scale(line.as_flattened_mut());
                    }
                    for sample in 0..len {
                        // SAFETY: no other task has this strip.
                        let each = unsafe { result.get(row(sample)) }.iter_mut().enumerate();
                        each.for_each(|(line, own)| *own = numbers[line * pitch + sample]);
                    }
                }
            });
        };
        Kernel::new(self.description(), run)
            .with_flops(flops as u64)
            .with_scratch(move |threads| threads * bytes)
    }
}

/// As many complex numbers as the bytes hold.
fn complex<T: Part>(bytes: &mut [u8]) -> &mut [Complex<T>] {
    let parts: &mut [T] = cast_slice_mut(bytes);
    // SAFETY: a `Complex<T>` is laid out as two `T`, and any bits are valid for those.
    unsafe { std::slice::from_raw_parts_mut(parts.as_mut_ptr().cast(), parts.len() / 2) }
}
