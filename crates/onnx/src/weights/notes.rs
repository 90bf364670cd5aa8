//! What PyTorch's exporters say about where each initializer came from.
//!
//! The `torch.export` one lists the module's parameters and buffers, what each constant was folded
//! from, and the call behind each node. The TorchScript one leaves only the names.

use rustc_hash::FxHashMap;

use crate::proto::{self, Entry};

const SIGNATURE: &str = "pkg.torch.export.ExportedProgram.graph_signature";
const FOLDED_FROM: &str = "pkg.onnxscript.optimizer.folded_from";
/// Our own note on a copy that stands for no parameter, so that a saved file still tells.
pub const CONSTANT: &str = "seafan.constant";
const CALL: &str = "pkg.torch.onnx.fx_node";

/// Where an initializer came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// It is a parameter of the module.
    Parameter,
    /// It was computed from parameters, such as by transposing one.
    Folded,
    /// It is a buffer, or was computed without parameters.
    NoParameter,
    /// It is a parameter or a buffer.
    Module,
    /// The file doesn't say.
    Unknown,
}

#[derive(Default)]
pub struct Notes {
    /// The module's name for each of the names that calls use.
    placeholders: FxHashMap<String, String>,
    sources: FxHashMap<String, Source>,
    from_torchscript: bool,
}

/// The words between single quotes.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('\'').skip(1).step_by(2)
}

impl Notes {
    pub fn of(model: &proto::Model) -> Notes {
        let mut notes = Notes::default();
        let Some(graph) = &model.graph else { return notes };
        let Some(signature) = Entry::find(&graph.metadata, SIGNATURE) else {
            return Notes { from_torchscript: model.producer_name == "pytorch", ..notes };
        };
        // A line reads `p_head_bias: PARAMETER target='head.bias'`.
        for (placeholder, rest) in signature.lines().filter_map(|line| line.split_once(": ")) {
            let source = match rest.split(' ').next() {
                Some("PARAMETER") => Source::Parameter,
                Some("BUFFER" | "CONSTANT_TENSOR") => Source::NoParameter,
                _ => continue,
            };
            if let Some(name) = quoted(rest).next() {
                notes.placeholders.insert(placeholder.into(), name.into());
                notes.record(name, source);
            }
        }
        let is_marked = |own: &&proto::Tensor| Entry::find(&own.metadata, CONSTANT).is_some();
        for tensor in graph.initializers.iter().filter(is_marked) {
            notes.record(&tensor.name, Source::NoParameter);
        }
        for info in &graph.value_infos {
            if let Some(list) = Entry::find(&info.metadata, FOLDED_FROM) {
                let learned = quoted(list)
                    .any(|name| matches!(notes.source(name), Source::Parameter | Source::Folded));
                let source = if learned { Source::Folded } else { Source::NoParameter };
                notes.sources.entry(info.name.clone()).or_insert(source);
            }
        }
        notes
    }

    pub fn record(&mut self, name: &str, source: Source) {
        self.sources.insert(name.into(), source);
    }

    pub fn source(&self, name: &str) -> Source {
        let is_made_up = name.contains(['/', ':'])
            || name.trim_start_matches("val_").bytes().all(|byte| byte.is_ascii_digit());
        match self.sources.get(name) {
            Some(&source) => source,
            None if self.from_torchscript && !is_made_up => Source::Module,
            None => Source::Unknown,
        }
    }

    /// What the module passed where `node` has input `slot`, if the file says.
    pub fn argument(&self, node: &proto::Node, slot: usize) -> Option<Argument<'_>> {
        // A call reads `.. [target=aten.layer_norm](args = (%x, [8], %p_weight, None), kwargs ..`.
        let (target, list) = Entry::find(&node.metadata, CALL)?.split_once("(args = (")?;
        let words = list.split("kwargs").next()?.split([',', ' ', '(', ')', '[', ']']);
        let tensors: Vec<_> =
            words.filter(|word| word.starts_with('%') || *word == "None").collect();
        let declared = |word: &&str| self.placeholders.get(word.strip_prefix('%')?);
        let name = match &*node.operator {
            // A group norm is written as a plain instance norm, then scaled and shifted.
            "InstanceNormalization" if target.contains("group_norm") => {
                return Some(Argument::Nothing);
            }
            norm if norm.ends_with("Normalization") => match tensors.get(slot) {
                None | Some(&"None") => return Some(Argument::Nothing),
                Some(word) => declared(word),
            },
            "Gemm" if target.contains("addmm") => declared(tensors.get(2 * (slot % 2))?),
            "Conv" | "ConvTranspose" | "Gemm" | "PRelu" => declared(tensors.get(slot)?),
            "Add" => tensors.iter().rev().find_map(declared),
            "Mul" | "Sub" | "Div" | "MatMul" | "Gather" => tensors.iter().find_map(declared),
            _ => None,
        };
        name.map(|name| Argument::Named(name))
    }
}

/// What a module passed to a call.
pub enum Argument<'a> {
    /// Its parameter or buffer of this name.
    Named(&'a str),
    /// Nothing, so the exporter filled the place with ones or zeros.
    Nothing,
}
