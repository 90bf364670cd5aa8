//! Moves factors, biases and activations into the operators before them. It is done here, where
//! the readers of each tensor can be counted, so that nothing is computed twice.

use seafan_graph::quantized::Activation;
use seafan_tensor::{DType, Tensor};

use super::{Listing, Step};
use crate::schema::Code;

impl Listing {
    pub fn fused(mut self) -> Listing {
        let mut readers = vec![0usize; self.tensors.len()];
        let inputs = self.steps.iter().flat_map(|step| &step.inputs);
        inputs.chain(&self.outputs).for_each(|&tensor| readers[tensor] += 1);
        // For each tensor with a single reader, the step that gives it.
        let mut makers = vec![None; self.tensors.len()];
        for mut step in std::mem::take(&mut self.steps) {
            self.prefer_plain_padding(&mut step);
            let maker = self.absorb(&step, &makers).unwrap_or(self.steps.len());
            makers[step.output] = (readers[step.output] == 1).then_some(maker);
            match self.steps.get_mut(maker) {
                Some(earlier) => earlier.output = step.output,
                None => self.steps.push(step),
            }
        }
        self
    }

    /// `PAD` fills with zeros, and more runtimes have it than `PADV2`.
    fn prefer_plain_padding(&self, step: &mut Step) {
        if let (Code::PADV2, &[_, _, fill]) = (step.operator.code, &step.inputs[..]) {
            let fill = &self.tensors[fill];
            let zero = fill.ty.quantization.as_ref().map_or(0, |own| own.zero_points()[0]);
            let value = fill.data.as_ref().and_then(|own| own.get(0));
            if value.is_some_and(|own| own.to_f64() == f64::from(zero)) {
                step.operator.code = Code::PAD;
                step.inputs.pop();
            }
        }
    }

    /// Has earlier steps do this one's work. Gives the step that then has its result.
    fn absorb(&mut self, step: &Step, makers: &[Option<usize>]) -> Option<usize> {
        let maker = |tensor: usize| makers.get(tensor).copied().flatten();
        let is_constant = |tensor: usize| self.tensors[tensor].data.is_some();
        let (x, other) = match (step.operator.code, &step.inputs[..]) {
            (Code::ADD | Code::MUL, &[a, b]) if is_constant(a) => (b, Some(a)),
            (_, inputs) => (*inputs.first()?, inputs.get(1).copied()),
        };
        let last = maker(x)?;
        if (step.operator.code, self.steps[last].operator.code) == (Code::RESHAPE, Code::RESHAPE) {
            self.steps[last].inputs[1] = other.filter(|&shape| is_constant(shape))?;
            return Some(last);
        }
        let ty = &self.tensors[step.output].ty;
        if ty.dtype != DType::F32 || *ty != self.tensors[x].ty {
            return None;
        }
        // What is done to each channel can pass a step that leaves the channels as they are.
        let mut first = last;
        while let Step { operator, inputs, .. } = &self.steps[first]
            && matches!(operator.code, Code::RESHAPE | Code::SLICE)
            && self.tensors[inputs[0]].ty.shape.last() == ty.shape.last()
        {
            first = maker(inputs[0])?;
        }
        let target = &mut self.steps[first].operator;
        target.code.activation_field().filter(|_| target.activation == Activation::None)?;
        match step.operator.code {
            Code::RELU => target.activation = Activation::Relu,
            Code::RELU6 => target.activation = Activation::Relu6,
            Code::RELU_N1_TO_1 => target.activation = Activation::Relu1,
            Code::ADD => self.adjust(first, other?, false, |a, b| a + b)?,
            Code::SUB => self.adjust(first, other?, false, |a, b| a - b)?,
            Code::MUL => self.adjust(first, other?, true, |a, b| a * b)?,
            Code::DIV => self.adjust(first, other?, true, |a, b| a / b)?,
            _ => return None,
        }
        Some(last)
    }

    /// Applies a constant for each channel to a layer's bias, and perhaps to its weights.
    fn adjust(
        &mut self,
        layer: usize,
        constant: usize,
        with_weights: bool,
        apply: fn(f32, f32) -> f32,
    ) -> Option<()> {
        let Step { operator, inputs, .. } = &self.steps[layer];
        let channels_are_first = match operator.code {
            Code::CONV_2D | Code::TRANSPOSE_CONV | Code::FULLY_CONNECTED => true,
            Code::DEPTHWISE_CONV_2D | Code::CONV_3D => false,
            _ => return None,
        };
        let constant = self.tensors[constant].data.as_ref()?;
        let values = constant.as_slice::<f32>().ok()?;
        if constant.shape().last().is_some_and(|&last| last != values.len()) {
            return None;
        }
        let adjusted = |position: usize| {
            let mut data: Tensor = self.tensors[inputs[position]].data.clone()?;
            let run =
                if channels_are_first { data.len().checked_div(data.shape()[0])? } else { 1 };
            let elements = data.as_mut_slice::<f32>().ok()?;
            for (run, &value) in elements.chunks_mut(run.max(1)).zip(values.iter().cycle()) {
                run.iter_mut().for_each(|element| *element = apply(*element, value));
            }
            elements.iter().all(|element| element.is_finite()).then_some((position, data))
        };
        let positions = [inputs.len() - 1].into_iter().chain(with_weights.then_some(1));
        for (position, data) in positions.map(adjusted).collect::<Option<Vec<_>>>()? {
            let name = self.tensors[self.steps[layer].inputs[position]].name.clone();
            let tensor = self.constant(data);
            self.tensors[tensor].name = format!("{name}:{tensor}");
            self.steps[layer].inputs[position] = tensor;
        }
        Some(())
    }
}
