//! Training the adapters of a language model.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use seafan::data::DataFile;
use seafan::prelude::{Cpu, LanguageModel, Ranks, Weights};
use seafan::tensor::files::WriteLock;

use super::{Data, Train, check_writable, checkpoint, report};
use crate::terminal::{self, say};

const USUAL_BATCH: usize = 4;
const USUAL_TOKENS: usize = 1024;

impl Train {
    pub(super) fn train_adapters(&self, ranks: &Ranks, cpu: Cpu) -> Result<()> {
        let Train { recipe, output, .. } = self;
        let is_plain = recipe.loss_kind().ok().is_none_or(|own| own.is_for_classes())
            && self.freeze.is_empty()
            && !recipe.new_head;
        ensure!(
            is_plain,
            "adapters train with cross-entropy, and --freeze and --new-head are not for them"
        );
        ensure!(
            output.is_dir() || !output.exists(),
            "the adapters go into a folder, but {} is a file",
            output.display()
        );
        check_writable(&self.checkpoint())?;
        let _lock =
            (!self.dry_run).then(|| WriteLock::take(output.components().as_path())).transpose()?;
        let (base, weights) =
            (LanguageModel::load(&self.model)?, Weights::across(ranks, recipe.seed));
        let mut files = base.files().to_vec();
        let model = match (recipe.lora(), &recipe.adapter.folder) {
            (Some((rank, alpha)), None) => base.with_lora(&weights, rank, alpha)?,
            (None, Some(folder)) => {
                let is_same =
                    output.canonicalize().is_ok_and(|own| folder.canonicalize().ok() == Some(own));
                ensure!(
                    !is_same,
                    "the output would replace {}, which this command reads: choose another name",
                    folder.display()
                );
                files.push(folder.join("adapter_model.safetensors"));
                base.with_adapter_among(&weights, folder)?
            }
            _ => bail!(
                "--lora makes new adapters, and --adapter trains old ones further: give one of them"
            ),
        };

        let all = self.examples(&model, &self.data)?;
        let (training, validation) = match (&self.validation[..], self.held_out(all.len())) {
            ([], None) => (all, None),
            ([], Some(count)) => {
                all.hold_out(count, recipe.seed).map(|(rest, held)| (rest, Some(held)))?
            }
            (files, _) => (all, Some(self.examples(&model, files)?)),
        };
        let (optimizer, batch) = (recipe.optimizer()?, recipe.batch.unwrap_or(USUAL_BATCH));
        let mut tuner = model.tuner(&*optimizer, &weights, self.device.open_with(cpu)?)?;
        let data = (&training, validation.as_ref(), batch);
        let mut json = report::summary(weights.parameter_count(), data);
        if !self.dry_run {
            let settings = recipe.settled(batch, &BTreeSet::new());
            self.open_checkpoint(
                &weights,
                checkpoint::identify(
                    &files,
                    [&training].into_iter().chain(&validation),
                    &settings,
                )?,
            )?;
            let outcome = self.fit(&mut tuner, data, &*optimizer, &weights)?;
            self.finish(outcome, &mut json, ranks, || model.save_adapter(output))?;
        }
        if self.json { terminal::print_json(&json) } else { Ok(()) }
    }

    fn examples(&self, model: &LanguageModel, files: &[DataFile]) -> Result<Data> {
        let longest = self.max_tokens.unwrap_or(USUAL_TOKENS).min(model.context());
        let mut examples = model.examples(longest)?;
        files.iter().try_for_each(|own| examples.read(&own.path))?;
        if let count @ 1.. = examples.cut() {
            say(&format!(
                "warning: {count} of the examples had more than {longest} tokens, and were cut (see --max-tokens)"
            ));
        }
        if let count @ 1.. = examples.left_out() {
            say(&format!(
                "warning: {count} of the examples had no token to learn, and were left out"
            ));
        }
        Ok(examples.dataset()?.streamed())
    }
}
