//! `seafan quantize`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use seafan::data::DataFile;
use seafan::language::GgufType;
use seafan::quantize::Calibration::{self, LeastError, MinMax, Percentile};
use seafan::quantize::{Scales, WeightType};
use seafan::tensor::files;

use crate::device::DeviceOptions;
use crate::export::Destination;
use crate::inputs::{self, data_file};
use crate::language::Adapter;
use crate::parse::{Choices, one_of};
use crate::table::TableOptions;
use crate::{paths, terminal};

/// Turns a float model into one of 8 or 4 bits, and reports each layer's error
///
/// A language model becomes a .gguf file, and the report gives its divergence from the model.
#[derive(Args)]
pub struct Quantize {
    /// A float model, or a language model as `generate` takes it
    model: PathBuf,
    /// A .npz, .safetensors, .npy or .csv file of typical inputs, with a row for each example, or a
    /// folder of pictures
    ///
    /// A few hundred examples are enough. Arrays that are no inputs are ignored. May be repeated.
    /// Without it, linear layers find their scales at run time, other layers compute in float on 8-bit
    /// weights, and no error is measured.
    ///
    /// For a .gguf file it is typical text in UTF-8. Some 100 kB are enough, and 65,536 tokens are
    /// used at most.
    #[arg(short, long, value_name = "[NAME=]FILE", value_parser = data_file)]
    data: Vec<DataFile>,
    /// The type of the weights of linear layers and large tables. Others have 8 bits
    ///
    /// A .gguf file takes llama.cpp's names. The default is int8, and for .gguf q4_k_m.
    #[arg(long = "type", value_name = "TYPE", value_parser = types(), ignore_case = true)]
    kind: Option<Kind>,
    /// The finest scales that a layer's activations may have
    ///
    /// The default is `blocks` for ONNX, `rows` for TFLite, and `fixed` with --integer-ports.
    #[arg(long, value_parser = one_of(SCALES))]
    scales: Option<Scales>,
    /// Leaves a layer, or a block of layers, in float. The report has the names. May be repeated
    #[arg(long, value_name = "LAYER")]
    exclude: Vec<String>,
    /// How the range of each activation is chosen
    #[arg(long, value_parser = one_of(METHODS), default_value = "least-error", requires = "data")]
    calibration: Calibration,
    /// The outputs' relative error above which sensitive activations get finer scales, or floats
    ///
    /// With `inf`, all layers with 8-bit weights have fixed scales. The default is 0.2 for a model that
    /// can be integer throughout, 0.05 if most layers find their scales at run time, and otherwise 0.1.
    #[arg(long, value_name = "ERROR", requires = "data")]
    tolerance: Option<f64>,
    #[command(flatten)]
    adapter: Adapter,
    #[command(flatten)]
    tables: TableOptions,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    device: DeviceOptions,
}

/// The most pictures of a sample.
const PICTURES: usize = 512;

const METHODS: Choices<Calibration> = &[
    (
        "least-error",
        Some("The range with the least squared error, which clips rare outliers"),
        LeastError,
    ),
    ("min-max", Some("From the least value to the greatest"), MinMax),
    ("percentile", Some("Leaves out one value in 10,000 at each end"), Percentile),
];

const TYPES: Choices<WeightType> = &[
    ("int8", Some("A quarter of the size"), WeightType::Int8),
    ("int4", Some("A seventh of the size, in blocks of 32. Only for ONNX"), WeightType::Int4),
];

#[derive(Clone, Copy)]
enum Kind {
    Weights(WeightType),
    Gguf(GgufType),
}

fn types() -> impl TypedValueParser<Value = Kind> {
    let names = TYPES.iter().map(|&(name, help, _)| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(names.chain(GgufType::ALL.map(|own| own.name().into()))).try_map(
        |name| {
            let found = TYPES.iter().find(|own| own.0.eq_ignore_ascii_case(&name));
            found.map_or_else(|| name.parse().map(Kind::Gguf), |own| Ok(Kind::Weights(own.2)))
        },
    )
}

const SCALES: Choices<Scales> = &[
    ("fixed", Some("One for each tensor, from the sample, as TFLite Micro needs"), Scales::Fixed),
    ("rows", Some("One for each row, found at run time. Only standard operators"), Scales::Rows),
    (
        "blocks",
        Some("One for each 32 values, found at run time. Needs MatMulNBits"),
        Scales::Blocks,
    ),
];

impl Quantize {
    fn finest_scales(&self, weights: WeightType) -> Result<Scales> {
        let Destination { output, integer_ports, .. } = &self.destination;
        let offered = if paths::is_tflite(output) { Scales::Rows } else { Scales::Blocks };
        ensure!(
            offered == Scales::Blocks
                || weights == WeightType::Int8 && self.scales <= Some(offered),
            "--type int4 and --scales blocks are for .onnx files"
        );
        ensure!(
            !integer_ports || !self.data.is_empty(),
            "--integer-ports needs a sample: give --data"
        );
        Ok(self.scales.unwrap_or(if *integer_ports { Scales::Fixed } else { offered }))
    }

    fn write_gguf(&self, kind: GgufType) -> Result<()> {
        let is_plain = self.scales.is_none()
            && self.exclude.is_empty()
            && self.tolerance.is_none()
            && self.calibration == LeastError;
        ensure!(
            is_plain,
            "--scales, --exclude, --calibration and --tolerance are not for .gguf files"
        );
        let read = |own: &DataFile| files::read_text(&own.path);
        let texts = self.data.iter().map(read).collect::<seafan::Result<Vec<_>>>()?;
        let sample = (!texts.is_empty()).then(|| texts.join("\n\n"));
        self.adapter.write_gguf(
            [&self.model, &self.destination.output],
            Some(kind),
            sample.as_deref(),
            &*self.device.open()?,
        )
    }

    pub fn execute(self) -> Result<()> {
        self.destination.check(&self.model)?;
        let weights = match (self.kind, self.destination.is_gguf()) {
            (None, true) => return self.write_gguf("q4_k_m".parse()?),
            (Some(Kind::Gguf(kind)), true) => return self.write_gguf(kind),
            (None, false) => WeightType::Int8,
            (Some(Kind::Weights(own)), false) => own,
            _ => bail!(
                "--type takes int8 and int4 for .onnx and .tflite files, and the others for .gguf"
            ),
        };
        let (scales, model) = (self.finest_scales(weights)?, self.adapter.model(&self.model)?);
        let sources = self.data.iter().map(|file| &*file.path).chain([&*self.model]);
        paths::protect(&self.destination.output, &model, sources)?;
        let read = || {
            inputs::read(
                &mut inputs::reader(&model, self.tables.sampling(PICTURES), None, &self.data)?,
                &self.data,
            )
        };
        let sample = (!self.data.is_empty()).then(read).transpose()?.map(|own| own.tensors);
        let small = model.quantize_with(sample.as_ref(), self.device.open()?, |own| {
            let own = own.weights(weights).finest_scales(scales);
            let own = own.signed_filters(!paths::is_tflite(&self.destination.output));
            let own = own.exclude(self.exclude).calibration(self.calibration);
            self.tolerance.into_iter().fold(own, |own, tolerance| own.tolerance(tolerance))
        })?;
        terminal::print(&format!("{:#}", small.report))?;
        self.destination.save(&small, &model)?;
        for warning in &small.warnings {
            terminal::say(&format!("warning: {}", terminal::printable(warning)));
        }
        Ok(())
    }
}
