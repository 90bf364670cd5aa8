//! The choice of a method for each of a convolution's three roles.

use seafan_tensor::Layout;

use super::convolution::Convolution;
use super::copies::{shuffled, with_images_paired};
use super::cover::{Sorting, product};
use super::depthwise::{Depthwise, slide_for};
use super::filter_gradient::FilterGradient;
use super::format::Format;
use super::implicit::{Implicit, Role};
use super::pack::{Matrix, Stacks};
use super::tile::Form;
use super::tiling::Tiling;
use super::winograd::{self, Winograd, WinogradGradient};
use crate::fused::Epilogue;
use crate::{Kernel, Level, Packer};

/// Winograd's estimated gain from which it is faster, in `f32`, than the direct method in pairs.
const WINOGRAD_BEATS_PAIRS: f64 = 3.2;

impl Convolution {
    /// Packs a filter for [`Convolution::forward`].
    pub fn forward_packer(&self, level: Level, filter: &Layout) -> Packer {
        self.packer(self.role(level, Sorting::Outputs), filter)
    }

    /// Reads `[x, packed filter]` and writes `[y]`, each followed by the epilogue's buffers.
    pub fn forward(&self, level: Level, epilogue: Option<Epilogue>) -> Kernel {
        let shape = [self.output_pixels(), self.outputs];
        epilogue.iter().for_each(|own| own.expect(self.format.sum(), shape));
        let role = self.role(level, Sorting::Outputs);
        if let Some(axis) = self.axes.last().filter(|_| self.multiplier().is_some())
            && let Some(slide) = slide_for(role.tiling.size, axis)
        {
            return self.with_inputs_repeated(Depthwise::kernel(
                self,
                role.tiling,
                slide,
                epilogue,
            ));
        }
        self.with_inputs_repeated(self.kernel(role, epilogue))
    }

    /// Packs a filter for [`Convolution::input_gradient`].
    pub fn input_gradient_packer(&self, level: Level, filter: &Layout) -> Packer {
        self.packer(self.role(level, Sorting::Inputs), filter)
    }

    /// Reads `[dy, packed filter]` and writes `[dx]`, each followed by the epilogue's buffers.
    /// This is also the transposed convolution.
    pub fn input_gradient(&self, level: Level, epilogue: Option<Epilogue>) -> Kernel {
        epilogue
            .iter()
            .for_each(|own| own.expect(self.format.sum(), [self.input_pixels(), self.inputs]));
        let kernel = self.kernel(self.role(level, Sorting::Inputs), epilogue);
        let Some(copies) = self.multiplier().filter(|&copies| copies > 1) else { return kernel };
        // The terms of one input's sum come to lie in one lane of successive vectors.
        let order = (0..self.outputs).map(|to| to % self.inputs * copies + to / self.inputs);
        shuffled(kernel, self.format.sum(), [self.output_pixels(), self.outputs], order.collect())
    }

    /// Reads `[x, dy]` and writes `[dw]`, which is row-major.
    pub fn filter_gradient(&self, level: Level) -> Kernel {
        let mut role = Convolution { format: Format::of(self.format.sum()), ..self.clone() }
            .role(level, Sorting::Outputs);
        if role.tiling.form == Form::Dot || self.format.is_paired() {
            role.tiling = Tiling::new(level, self.format, Form::Outer, role.columns);
        }
        if self.format.is_paired() {
            // The sum runs over the batch too, so a word takes the same element of two images.
            let halved = Convolution { batch: self.batch.div_ceil(2), ..self.clone() };
            let lens = [self.input_pixels() * self.inputs, self.output_pixels() * self.outputs];
            return with_images_paired(
                FilterGradient::kernel(&halved, role),
                self,
                role.tiling,
                lens,
            );
        }
        let direct = self.with_inputs_repeated(FilterGradient::kernel(self, role));
        match winograd::gain(self, Sorting::OutputsByTap) > 1.0 && WinogradGradient::pays(self) {
            true => WinogradGradient::kernel(self, role.tiling, direct),
            false => direct,
        }
    }

    /// Whether pairs would be faster than its `f32`, in each of its three roles: forward, for the
    /// input's gradient and for the filter's.
    pub fn gains_from_pairs(&self) -> [bool; 3] {
        let [inputs, outputs] = [self.inputs, self.outputs].map(|all| all / self.groups);
        let has_terms = |from: usize, to: usize| from.is_multiple_of(2) && from >= 8 && to >= 16;
        let roles = [
            (Sorting::Outputs, has_terms(inputs, outputs)),
            (Sorting::Inputs, has_terms(outputs, inputs)),
            (Sorting::OutputsByTap, self.batch >= 4 && outputs.min(inputs * self.taps()) >= 32),
        ];
        roles.map(|(sorting, fits)| {
            fits && self.multiplier().is_none()
                && winograd::gain(self, sorting) < WINOGRAD_BEATS_PAIRS
        })
    }

    /// The faster method for a convolution or its input gradient. Both read the same packed filter.
    fn kernel(&self, role: Role, epilogue: Option<Epilogue>) -> Kernel {
        match winograd::gain(self, role.sorting) > 1.0 {
            true => Winograd::kernel(self, role, epilogue),
            false => Implicit::kernel(self, role, epilogue),
        }
    }

    /// The outputs for each input, if the convolution is depthwise.
    fn multiplier(&self) -> Option<usize> {
        let depthwise = self.groups > 1 && self.groups == self.inputs && self.outputs > 0;
        depthwise.then(|| self.outputs / self.inputs)
    }

    /// Gives each output of a depthwise convolution its input in the same lane.
    fn with_inputs_repeated(&self, kernel: Kernel) -> Kernel {
        let Some(copies) = self.multiplier().filter(|&copies| copies > 1) else { return kernel };
        let order = (0..self.outputs).map(|output| output / copies).collect();
        shuffled(kernel, self.format.sum(), [self.input_pixels(), self.inputs], order)
    }

    fn role(&self, level: Level, sorting: Sorting) -> Role {
        let Convolution { format, groups, inputs, outputs, .. } = *self;
        let divides = groups > 0 && inputs % groups == 0 && outputs % groups == 0;
        assert!(divides, "{groups} groups don't divide {inputs} and {outputs} channels");
        let backward = sorting == Sorting::Inputs;
        let (from, to) = if backward { (outputs, inputs) } else { (inputs, outputs) };
        if self.multiplier().is_some() {
            let tiling = Tiling::new(level, format, Form::Lanewise, to);
            let depth = outputs / to;
            return Role { sorting, tiling, groups: 1, depth, columns: to, channels: outputs };
        }
        let (depth, columns) = (from / groups, to / groups);
        let mut tiling = Tiling::new(level, format, Form::Outer, columns);
        if tiling.prefers_dot(columns, self.taps(), depth) {
            tiling = Tiling::new(level, format, Form::Dot, columns);
        }
        let is_whole = format.takes_left() && depth % tiling.terms == 0;
        assert!(is_whole, "the image of {self:?} doesn't lie in pairs");
        let (depth, channels) = (depth / tiling.terms, from / tiling.terms);
        Role { sorting, tiling, groups, depth, columns, channels }
    }

    fn packer(&self, role: Role, filter: &Layout) -> Packer {
        let taps = self.axes.iter().map(|axis| axis.taps);
        let shape = [self.outputs, self.inputs / self.groups].into_iter().chain(taps);
        assert!(shape.eq(filter.shape.iter().copied()), "{filter:?} is no filter for {self:?}");
        let (dtype, rows) = (self.format.right, role.depth * role.tiling.terms);
        let step = |axis: usize| filter.strides[axis] * dtype.size() as isize;
        let group_step = (self.outputs / self.groups) as isize * step(0);
        let (purpose, row_step, column_step) = match (role.sorting, role.tiling.form) {
            (Sorting::Inputs, Form::Lanewise) => ("input gradient", step(0), group_step),
            (Sorting::Inputs, _) => ("input gradient", step(0), step(1)),
            _ => ("convolution", step(1), step(0)),
        };
        let layers = (2..filter.shape.len()).fold(vec![0], |outer, axis| {
            let inner: Vec<_> = (0..filter.shape[axis] as isize).collect();
            product(&outer, &inner, |offset, tap| offset + tap * step(axis))
        });
        let matrix = Matrix { rows, columns: role.columns, row_step, column_step };
        let stacks = Stacks { dtype, matrix, layers, groups: role.groups, group_step };
        let panels = stacks.packer(role.tiling, filter, purpose);
        if winograd::may_read(self) { winograd::with_norms(panels, role) } else { panels }
    }
}
