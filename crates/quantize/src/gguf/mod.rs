//! Rounds matrices to GGUF's block types.

mod layouts;

use std::num::NonZero;
use std::thread;

use layouts::{LAYOUTS, Layout, Parts};
use seafan_graph::blocks::BlockType;
use seafan_graph::{Device, Result, ensure, error};
use seafan_tensor::{Tensor, f16};

use crate::feedback::Feedback;
use crate::grid::Grid;

/// The most weights that are rounded at a time.
const PIECE: usize = 1 << 22;

/// What a sample showed of the vectors that some matrices multiply.
pub struct Inputs {
    /// The mean square of each element, relative to the others'.
    importance: Vec<f32>,
    feedback: Option<Feedback>,
}

impl Inputs {
    /// From the sum of `x xᵀ` over `count` vectors.
    pub fn new(products: &Tensor, count: usize, device: &dyn Device) -> Result<Inputs> {
        let (len, all) = (products.shape()[0], products.as_slice::<f32>()?);
        ensure!(
            all.iter().all(|own| own.is_finite()),
            Numerical,
            "the sample makes a value infinite or NaN"
        );
        let mean =
            (0..len).map(|at| all[at * (len + 1)] / len as f32).sum::<f32>().max(f32::MIN_POSITIVE);
        let importance = (0..len).map(|at| all[at * (len + 1)] / mean + 0.01).collect();
        Ok(Inputs {
            importance,
            feedback: Feedback::new(len, count, |a, b| all[a * len + b].into(), device)?,
        })
    }
}

/// The scales of one block, as they are stored.
#[derive(Clone, Copy, Default)]
struct Scales {
    units: [f16; 2],
    multiples: [[u8; 16]; 2],
}

struct Encoder {
    kind: BlockType,
    layout: &'static Layout,
    grid: Grid,
}

/// The bytes of each row of a matrix of `f32`. With `inputs`, its rounding errors cancel on such.
pub fn encode(
    kind: BlockType,
    weights: &Tensor,
    mut inputs: Option<&mut Inputs>,
) -> Result<Tensor> {
    let layout = LAYOUTS.iter().find(|own| own.name == kind.name);
    let layout =
        layout.ok_or_else(|| error!(Unsupported, "type {} can't be written", kind.name))?;
    let (own, len) =
        (Encoder { kind, layout, grid: Grid::new(kind.coding, false) }, weights.shape()[1]);
    let importance = inputs.as_ref().map_or_else(|| vec![1.0; len], |own| own.importance.clone());
    let mut bytes = Vec::new();
    for piece in weights.as_slice::<f32>()?.chunks(PIECE.next_multiple_of(len)) {
        ensure!(piece.iter().all(|own| own.is_finite()), Numerical, "a weight is infinite or NaN");
        let blocks =
            Vec::from_iter(piece.chunks(kind.len).zip(importance.chunks(kind.len).cycle()));
        let scales = in_parallel(&blocks, |(block, importance)| own.scales(block, importance));
        let fits = scales.iter().flat_map(|own| own.units).all(f16::is_finite);
        ensure!(fits, Numerical, "a weight is too large for {}", kind.name);
        let lines = Vec::from_iter(scales.iter().flat_map(|scales| own.lines(scales)));
        let shift = kind.coding.len.ilog2();
        let feedback = inputs.as_mut().and_then(|own| own.feedback.as_mut());
        let codes = own.grid.codes(
            (piece, len),
            |row, input| lines[(row * len + input) >> shift],
            feedback,
        )?;
        let blocks = Vec::from_iter(codes.chunks(kind.len).zip(&scales));
        bytes.extend(in_parallel(&blocks, |(codes, scales)| own.bytes(codes, scales)).concat());
    }
    Tensor::new([weights.shape()[0], len / kind.len * kind.bytes()], bytes)
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let share = items.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get));
    if share == items.len() {
        return items.iter().map(work).collect();
    }
    thread::scope(|scope| {
        let work = &work;
        let start = |own| scope.spawn(move || Vec::from_iter(<[T]>::iter(own).map(work)));
        let workers = Vec::from_iter(items.chunks(share).map(start));
        workers.into_iter().flat_map(|own| own.join().expect("the work can't panic")).collect()
    })
}

impl Encoder {
    fn scales(&self, block: &[f32], importance: &[f32]) -> Scales {
        let (len, &Layout { has_offsets, multiples, .. }) = (self.kind.coding.len, self.layout);
        let fit = |(block, importance)| match has_offsets {
            true => {
                self.grid.scale_and_least(block, importance, multiples.map_or(f32::MAX, |_| 0.0))
            }
            false => [self.grid.scale(block, importance), 0.0],
        };
        let mut found = [[0.0; 2]; 16];
        found
            .iter_mut()
            .zip(block.chunks(len).zip(importance.chunks(len)))
            .for_each(|(to, own)| *to = fit(own));
        let Some([least, greatest]) = multiples else {
            return Scales { units: found[0].map(f16::from_f32), ..Scales::default() };
        };
        let mut own = Scales::default();
        for (part, sign) in [1.0, -1.0].into_iter().enumerate() {
            let values = found.map(|own| own[part] * sign);
            let extreme =
                values.into_iter().fold(0f32, |a, b| if b.abs() > a.abs() { b } else { a });
            own.units[part] = f16::from_f32(extreme / if least < 0.0 { least } else { greatest });
            let unit = own.units[part].to_f32();
            own.multiples[part] =
                values.map(|own| ((own / unit).round().clamp(least, greatest) - least) as u8);
        }
        own
    }

    /// For each small block, what a step and what a code of 0 stand for.
    fn lines(&self, scales: &Scales) -> impl Iterator<Item = [f32; 2]> {
        let [unit, offset] = scales.units.map(f16::to_f32);
        (0..self.kind.len / self.kind.coding.len).map(move |at| {
            let multiples = scales.multiples.map(|own| f32::from(own[at]));
            let [step, least] = match self.layout.multiples {
                Some([first, _]) => [unit * (multiples[0] + first), -offset * multiples[1]],
                None => [unit, offset],
            };
            [
                step,
                if self.layout.has_offsets { least + step * f32::from(self.middle()) } else { 0.0 },
            ]
        })
    }

    fn middle(&self) -> u8 {
        1 << (self.kind.coding.bits - 1)
    }

    fn bytes(&self, values: &[i8], Scales { units, multiples }: &Scales) -> Vec<u8> {
        let table = self.kind.coding.table.map(|own| own.values());
        let code = |&value: &i8| match &table {
            Some(table) => table.partition_point(|&own| own < value.into()) as u8,
            None => (value as u8).wrapping_add(self.middle()),
        };
        let (codes, count) =
            (&Vec::from_iter(values.iter().map(code)), self.kind.len / self.kind.coding.len);
        let ([scale, offset], [scales, offsets]) =
            (units.map(f16::to_le_bytes), multiples.each_ref().map(|own| &own[..count]));
        (self.layout.fields)(&Parts { codes, scale, offset, scales, offsets }).concat()
    }
}
