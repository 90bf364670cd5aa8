//! The result of a contraction, and its epilogue.

use std::ops::Range;

use super::finish::Finish;
use crate::buffers::{Extent, Parts};
use crate::fused::{BoundEpilogue, Epilogue};

/// The result of a product, with what is to be done to each finished block.
pub(super) enum Output<'a> {
    Plain(Parts<'a, u8>),
    Fused(BoundEpilogue<'a>),
}

impl<'a> Output<'a> {
    /// `reads` and `writes` are the kernel's: two operands and the result come first.
    pub fn new(
        extent: Extent,
        epilogue: &'a Option<Epilogue>,
        reads: &'a [&[u8]],
        writes: &'a mut [&mut [u8]],
    ) -> Output<'a> {
        extent.read(writes[0]);
        match epilogue {
            Some(epilogue) => Output::Fused(epilogue.bind(&reads[2..], writes)),
            None => Output::Plain(Parts::new(writes[0])),
        }
    }

    pub fn start(&self) -> *mut u8 {
        match self {
            Output::Plain(result) => result.as_ptr(),
            Output::Fused(epilogue) => epilogue.result(),
        }
    }

    /// Whether there is an epilogue that tiles can apply, in place of [`Output::finish`].
    pub fn is_simple(&self) -> bool {
        matches!(self, Output::Fused(epilogue) if epilogue.simple().is_some())
    }

    /// That epilogue, for the block at `corner`, which lies `column` bytes into a row.
    pub fn in_tiles(&self, corner: *const u8, column: usize) -> Option<Finish> {
        let Output::Fused(epilogue) = self else { return None };
        let (mut steps, offset) = (epilogue.simple()?, corner.addr() - self.start().addr());
        steps.bias = steps.bias.map(|bias| bias.wrapping_add(column));
        steps.residual = steps.residual.map(|residual| residual.wrapping_add(offset));
        Some(Finish { corner, steps })
    }

    /// Runs the epilogue, if there is one.
    ///
    /// # Safety
    ///
    /// The caller must hold this block of the result alone.
    pub unsafe fn finish(&self, rows: Range<usize>, columns: Range<usize>, scratch: &mut [u8]) {
        if let Output::Fused(epilogue) = self {
            // SAFETY: the caller keeps the same contract.
            unsafe { epilogue.run(rows, columns, scratch) }
        }
    }
}

/// The scratch bytes that each thread needs for `epilogue`.
pub(super) fn epilogue_bytes(epilogue: &Option<Epilogue>) -> usize {
    epilogue.as_ref().map_or(0, Epilogue::scratch_bytes)
}

/// A kernel's description, followed by its epilogue's.
pub(super) fn describe(kernel: &str, epilogue: &Option<Epilogue>) -> String {
    match epilogue {
        Some(epilogue) => format!("{kernel}, then {}", epilogue.describe()),
        None => kernel.into(),
    }
}
