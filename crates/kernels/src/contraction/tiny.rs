//! Batches of matrices so small that a tile would be mostly padding.

use seafan_tensor::DType;

use super::Matmul;
use crate::Buffer::{Read, Write};
use crate::Kernel;
use crate::axes::{block_start, last_two};
use crate::buffers::Needs;
use crate::kernel::{describe_shape, multiply_adds};
use crate::simd::vector::with_real;
use crate::split::{share, worthwhile_tasks};

/// The most multiplications in one product.
const MOST: usize = 128;

impl Matmul {
    /// Whether it is such a batch.
    pub fn is_tiny(&self) -> bool {
        let ([m, k], [_, n]) = (last_two(&self.a.shape), last_two(&self.b.shape));
        let is_plain = [self.format.left, self.format.right] == [self.format.sum(); 2];
        let is_float = matches!(self.format.left, DType::F32 | DType::F64);
        is_plain && is_float && (1..=MOST).contains(&(m * k * n)) && self.c.len() >= 8 * m * n
    }

    /// Its kernel of plain loops, which reads `[a, b]` and writes `[c]`.
    pub fn tiny_kernel(&self) -> Kernel {
        self.check(None);
        let (dtype, layouts) = (self.format.sum(), [&self.a, &self.b, &self.c].map(Clone::clone));
        let ([m, k], [_, n]) = (last_two(&self.a.shape), last_two(&self.b.shape));
        let (count, names) = (self.c.len() / (m * n), [Read(0), Read(1), Write(0)]);
        let needs =
            (0..3).fold(Needs::default(), |all, at| all.with(names[at], dtype, &layouts[at]));
        let [[down, along], [deep, across], [row, column]] =
            layouts.each_ref().map(|own| last_two(&own.strides));
        let last = self.c.shape.len() - 3;
        let (run, steps) = (self.c.shape[last], layouts.each_ref().map(|own| own.strides[last]));
        let description = format!("tiny products {}", describe_shape(&[count, m, k, n]));
        let kernel = Kernel::new(description, move |operands, threads| {
            let buffers = needs.check(operands.reads, operands.writes);
            let tasks = worthwhile_tasks(count.saturating_mul(8 * m * k * n));
            share(threads, count, tasks, |own, _| {
                macro_rules! products {
                    ($T:ident, $k:expr) => {{
                        let (mut at, mut left) = ([std::ptr::null_mut::<$T>(); 3], 0);
                        for number in own {
                            if left == 0 {
                                let start = |i: usize| block_start(&layouts[i], number);
                                at = [0, 1, 2]
                                    .map(|i| buffers.at(names[i], dtype.size(), start(i)).cast());
                                left = run - number % run;
                            }
                            for i in 0..m as isize {
                                for j in 0..n as isize {
                                    // SAFETY: the layouts are checked, and no other task has this
                                    // product.
                                    unsafe {
                                        let (a, b) =
                                            (at[0].offset(i * down), at[1].offset(j * across));
                                        let terms = (0..$k as isize)
                                            .map(|t| *a.offset(t * along) * *b.offset(t * deep));
                                        *at[2].offset(i * row + j * column) = terms.sum::<$T>();
                                    }
                                }
                            }
                            (at, left) =
                                ([0, 1, 2].map(|i| at[i].wrapping_offset(steps[i])), left - 1);
                        }
                    }};
                }
                with_real!(dtype.size(), T => match k {
                    2 => products!(T, 2),
                    3 => products!(T, 3),
                    4 => products!(T, 4),
                    _ => products!(T, k),
                })
            });
        });
        kernel.with_flops(multiply_adds(&[count, m, k, n]))
    }
}
