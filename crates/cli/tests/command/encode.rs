//! Writes small ONNX files field by field, so that a test can make any file, even a bad one.

use seafan::Tensor;

pub fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::new(shape, elements).unwrap()
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

fn number(tag: u64, value: u64) -> Vec<u8> {
    [varint(tag << 3), varint(value)].concat()
}

pub fn field(tag: u64, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let contents = contents.as_ref();
    [&varint(tag << 3 | 2), &varint(contents.len() as u64), contents].concat()
}

const FLOAT: u64 = 1;

/// The fields of a graph of `f32` tensors.
#[derive(Clone, Default)]
pub struct Model(Vec<u8>);

impl Model {
    fn with(mut self, tag: u64, fields: &[Vec<u8>]) -> Model {
        self.0.extend(field(tag, fields.concat()));
        self
    }

    /// Each size is a number or a name.
    pub fn input(self, name: &str, sizes: &[&str]) -> Model {
        let dim = |size: &&str| {
            field(1, size.parse().map_or_else(|_| field(2, size), |size| number(1, size)))
        };
        let shape = field(2, sizes.iter().flat_map(dim).collect::<Vec<_>>());
        self.with(11, &[field(1, name), field(2, field(1, [number(1, FLOAT), shape].concat()))])
    }

    pub fn output(self, name: &str) -> Model {
        self.with(12, &[field(1, name)])
    }

    pub fn node(self, name: &str, operator: &str, inputs: &[&str], output: &str) -> Model {
        let inputs = inputs.iter().flat_map(|input| field(1, input)).collect();
        self.with(1, &[inputs, field(2, output), field(3, name), field(4, operator)])
    }

    /// A batch norm in training mode, whose momentum and epsilon are the defaults.
    pub fn training_norm(self, inputs: [&str; 5], output: &str) -> Model {
        let inputs = inputs.iter().flat_map(|input| field(1, input)).collect();
        let mode = field(5, [field(1, "training_mode"), number(3, 1), number(20, 2)].concat());
        self.with(1, &[inputs, field(2, output), field(4, "BatchNormalization"), mode])
    }

    fn initializer(self, name: &str, shape: &[u64], elements: Vec<u8>) -> Model {
        let shape = shape.iter().flat_map(|&size| number(1, size)).collect();
        self.with(5, &[shape, number(2, FLOAT), field(8, name), elements])
    }

    pub fn weight(self, name: &str, shape: &[u64], elements: &[f32]) -> Model {
        self.initializer(name, shape, field(9, floats(&[elements.len()], elements).bytes()))
    }

    pub fn external_weight(self, name: &str, shape: &[u64], location: &str, offset: u64) -> Model {
        let entry = |key, value| field(13, [field(1, key), field(2, value)].concat());
        let place =
            [entry("location", location), entry("offset", &offset.to_string()), number(14, 1)];
        self.initializer(name, shape, place.concat())
    }

    /// The file, at opset 17.
    pub fn bytes(&self) -> Vec<u8> {
        [number(1, 8), field(2, "a test"), field(7, &self.0), field(8, number(2, 17))].concat()
    }
}
