//! `seafan generate`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use seafan::ErrorKind;
use seafan::language::{Choices, End, Generator, LanguageModel, Message};
use serde_json::json;

use crate::device::DeviceOptions;
use crate::language::Adapter;
use crate::parse;
use crate::terminal::{self, printable, say};

/// Has a language model answer a prompt, or chats with it
///
/// The model's own settings are the defaults for choosing tokens. Where it has none, the likeliest
/// token is taken. A model with no chat template continues the prompt.
#[derive(Args)]
pub struct Generate {
    /// A Hugging Face folder, a .gguf file, or a name on Hugging Face: OWNER/NAME, or
    /// OWNER/NAME/FILE.gguf
    model: PathBuf,
    /// A user's turn. Without it, each line of standard input is one, and the chat goes on
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true)]
    prompt: Option<String>,
    /// Continue the text as it is, with no chat template
    #[arg(long)]
    raw: bool,
    /// The chat's system message
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// Print JSON for each answer: `prompt_ids`, `ids`, `text` and `end`
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    adapter: Adapter,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Choosing tokens")]
struct Choice {
    /// The most tokens in an answer [default: until the model ends it, or its context is full]
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_tokens: Option<usize>,
    /// Divides the logits. At 0 the likeliest token is taken
    #[arg(long, value_name = "T", value_parser = parse::not_negative)]
    temperature: Option<f64>,
    /// Keep so many of the likeliest tokens, or with 0 all
    #[arg(long, value_name = "N")]
    top_k: Option<usize>,
    /// Keep the fewest of the likeliest tokens that have this share of the probability
    #[arg(long, value_name = "SHARE")]
    top_p: Option<f64>,
    /// Keep the tokens that have this share of the likeliest one's probability
    #[arg(long, value_name = "SHARE")]
    min_p: Option<f64>,
    /// Above 1, it makes the tokens that the text has less likely
    #[arg(long, value_name = "FACTOR")]
    repetition_penalty: Option<f64>,
    /// End the answer before this text. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Makes the draws the same each time
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Choice {
    fn chosen(&self) -> Choices {
        let Choice {
            max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed, ..
        } = *self;
        let stop = self.stop.clone();
        Choices { max_tokens, temperature, top_k, top_p, min_p, repetition_penalty, seed, stop }
    }
}

impl Generate {
    pub fn execute(self) -> Result<()> {
        let model = self.adapter.language_model(&self.model)?;
        let mut generator = model.generator(self.device.open()?)?;
        let (sampler, tokenizer) =
            (model.sampler()?.with(self.choice.chosen()), model.tokenizer()?);
        let is_chat = !self.raw && tokenizer.has_template();
        ensure!(is_chat || self.system.is_none(), "--system needs a model with a chat template");
        if !is_chat && !self.raw {
            say("The model has no chat template, so it continues the text");
        }
        let mut chat = Vec::from_iter(self.system.iter().map(|text| Message::new("system", text)));
        let mut answer = |text: &str| {
            let mut longer = [&chat[..], &[Message::user(text)]].concat();
            let prompt = if is_chat { tokenizer.chat(&longer)? } else { tokenizer.encode(text)? };
            longer.push(Message::assistant(&self.answer(
                &model,
                generator.generate(&prompt, &sampler)?,
                &prompt,
            )?));
            chat = longer;
            anyhow::Ok(())
        };
        let outcome = match &self.prompt {
            Some(text) => answer(text),
            None => each_line(&mut answer),
        };
        // The reader, such as `head`, may have left.
        outcome.or_else(|error| match error.downcast_ref().map(io::Error::kind) {
            Some(io::ErrorKind::BrokenPipe) => Ok(()),
            _ => Err(error),
        })
    }

    /// Prints the text as it comes, and gives it.
    fn answer(
        &self,
        model: &LanguageModel,
        pieces: &mut Generator,
        prompt: &[u32],
    ) -> Result<String> {
        let (mut text, mut tokens, mut end) = (String::new(), Vec::new(), None);
        for piece in pieces {
            let piece = piece?;
            if !self.json {
                let shown = |c: char| {
                    if matches!(c, '\n' | '\t') { c.into() } else { printable(&c.to_string()) }
                };
                write!(io::stdout(), "{}", String::from_iter(piece.text.chars().map(shown)))?;
                io::stdout().flush()?;
            }
            (text, end) = (text + &piece.text, piece.end);
            tokens.push(piece.token);
        }
        if self.json {
            let end = end.map(|own| format!("{own:?}").to_lowercase());
            terminal::print_json(
                &json!({ "prompt_ids": prompt, "ids": tokens, "text": text, "end": end }),
            )?;
        } else {
            writeln!(io::stdout())?;
        }
        if end == Some(End::Context) {
            say(&format!(
                "warning: the answer was cut, since the model's context of {} tokens is full",
                model.context()
            ));
        }
        Ok(text)
    }
}

/// At a terminal, a line that is refused leaves the chat as it was.
fn each_line(answer: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
    let (is_typed, mut lines) = (io::stdin().is_terminal(), io::stdin().lines());
    let ask = || is_typed.then(|| write!(io::stderr(), "> "));
    while let (_, Some(line)) = (ask(), lines.next()) {
        let line = line.context("cannot read standard input")?;
        match if line.trim().is_empty() { Ok(()) } else { answer(&line) } {
            Err(error)
                if is_typed
                    && error.downcast_ref().map(seafan::Error::kind) == Some(ErrorKind::Input) =>
            {
                say(&format!("error: {error}"))
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
