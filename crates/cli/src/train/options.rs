//! The options that decide what each step of training does.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValue;
use clap::{Args, ValueEnum};
use seafan::model::Loss;
use seafan::nn::Configured;
use seafan::prelude::Optimizer;

use crate::language::Adapter;
use crate::loss::LossKind;
use crate::parse;

#[derive(Args)]
#[command(next_help_heading = "Recipe")]
pub struct Recipe {
    /// What to make small, between the model's first output and `target`
    #[arg(long, value_enum, required_unless_present_any = ["lora", "folder"])]
    loss: Option<LossKind>,
    /// Train only adapters of this rank (LoRA). They are merged into an ONNX or TFLite file at the end
    #[arg(long, value_name = "RANK", value_parser = parse::positive)]
    pub lora: Option<usize>,
    /// Each adapter's product is multiplied by this over the rank [default: the rank]
    #[arg(long, value_name = "ALPHA", requires = "lora", value_parser = parse::not_negative)]
    lora_alpha: Option<f64>,
    #[command(flatten)]
    pub adapter: Adapter,
    /// Replace the last layer by a new one, with an output for each class, or each value of `target`
    #[arg(long)]
    pub new_head: bool,
    /// Update only the rows of these tables that a batch looked up, as PyTorch's SparseAdam does.
    /// Patterns are as for --freeze. May be repeated
    #[arg(long, value_name = "PATTERN")]
    sparse: Vec<String>,
    /// The axis of the output that has the classes, if its shape leaves that open
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    class_axis: Option<isize>,
    /// How gradients change the weights. Each has PyTorch's defaults
    #[arg(long, value_enum, default_value = "adam")]
    optimizer: OptimizerKind,
    /// The learning rate
    #[arg(long, value_name = "RATE", default_value = "0.001", value_parser = parse::not_negative)]
    lr: f64,
    /// The momentum of sgd [default: 0]
    #[arg(long, value_name = "M", value_parser = parse::share)]
    momentum: Option<f64>,
    /// The weight decay [default: 0.01 for adamw, and otherwise 0]
    #[arg(long, value_name = "DECAY", value_parser = parse::not_negative)]
    weight_decay: Option<f64>,
    /// The examples in each step [default: 32, or the file's size if that can't be changed. For a
    /// language model, 4]
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    pub batch: Option<usize>,
    /// Decides the order of the examples, which are held out, and the masks of dropout
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum OptimizerKind {
    Adam,
    Adamw,
    Sgd,
}

impl Recipe {
    pub fn loss_kind(&self) -> Result<LossKind> {
        self.loss.context("--loss is needed, but for a language model")
    }

    /// The rank and the alpha of any adapters.
    pub fn lora(&self) -> Option<(usize, f64)> {
        self.lora.map(|rank| (rank, self.lora_alpha.unwrap_or(rank as f64)))
    }

    pub fn loss(&self) -> Result<Loss> {
        let loss = self.loss_kind()?.with_classes_on(self.class_axis);
        ensure!(
            loss != Loss::Mse || self.class_axis.is_none(),
            "--class-axis is for cross-entropy"
        );
        Ok(loss)
    }

    pub fn optimizer(&self) -> Result<Box<dyn Optimizer>> {
        let name = format!("{:?}", self.optimizer).to_lowercase();
        ensure!(self.momentum.is_none() || name == "sgd", "--momentum is for sgd");
        let plain = Configured::by_name(&name, self.lr, self.momentum, self.weight_decay)?;
        Ok(Box::new(self.sparse.iter().fold(plain, |own, pattern| own.sparse(&**pattern))))
    }

    /// The options, with the batch size that they came to. A checkpoint knows its run by this text,
    /// so it is part of the format: a new option must add nothing unless it is given.
    pub fn settled(&self, batch: usize, frozen: &BTreeSet<String>) -> String {
        let Recipe { loss, class_axis, optimizer, lr, momentum, weight_decay, seed, .. } = self;
        let name = |value: Option<PossibleValue>| value.map(|value| value.get_name().to_owned());
        let options = [
            ("loss", name(loss.and_then(|own| own.to_possible_value()))),
            ("class-axis", class_axis.map(|axis| axis.to_string())),
            ("optimizer", name(optimizer.to_possible_value())),
            ("lr", Some(lr.to_string())),
            ("momentum", momentum.map(|momentum| momentum.to_string())),
            ("weight-decay", weight_decay.map(|decay| decay.to_string())),
            ("batch", Some(batch.to_string())),
            ("seed", Some(seed.to_string())),
            ("lora", self.lora().map(|(rank, alpha)| format!("{rank} {alpha}"))),
            ("new-head", self.new_head.then(String::new)),
            ("sparse", (!self.sparse.is_empty()).then(|| self.sparse.join(" "))),
        ];
        let frozen = frozen.iter().map(|name| ("freeze", Some(name.clone())));
        let line = |(option, value): (&str, Option<String>)| Some(format!("{option} {}\n", value?));
        options.into_iter().chain(frozen).filter_map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    #[test]
    fn the_text_that_stored_checkpoints_depend_on_stays() {
        let given =
            "train --loss cross-entropy --optimizer sgd --momentum 0.9 --lr 1e-2".split(' ');
        let matches = Recipe::augment_args(Command::new("train")).get_matches_from(given);
        assert_eq!(
            Recipe::from_arg_matches(&matches).unwrap().settled(32, &["stem".into()].into()),
            "loss cross-entropy\noptimizer sgd\nlr 0.01\nmomentum 0.9\nbatch 32\nseed 0\nfreeze stem\n"
        );
    }
}
