//! Continues a text with DistilGPT2, built from layers and decoded with a key-value cache.
//!
//! `cargo run --release --features hub --example gpt2` fetches the model, which takes 350 MB, and
//! must continue its own prompt as `transformers` does. Arguments give another prompt, the most
//! tokens to add, and a folder that has `model.safetensors` and `tokenizer.json`.

#[path = "../hub/mod.rs"]
mod hub;
mod model;

use std::path::Path;
use std::time::Instant;

use hub::Outcome;
use model::{CONTEXT, Gpt2};
use seafan::prelude::*;
use tokenizers::{DecodeOptions, EncodeOptions};

const USAGE: &str = "the arguments are [PROMPT [TOKENS [FOLDER]]]";
const PROMPT: &str = "Corals are small animals that";
/// How greedy decoding in `transformers` goes on from there.
const EXPECTED: &str = " are not very large. They are very small and have a very small head. They \
    are very small and have a very small head. They are very small and have a very small head. \
    They are";
const END_OF_TEXT: u32 = 50256;

/// The likeliest continuation of `prompt`, one token at a time.
fn generate(model: &Gpt2, step: &mut Program, prompt: &[u32], limit: usize) -> Result<Vec<u32>> {
    model.reset()?;
    let (mut input, mut added) = (Tensor::new([prompt.len()], prompt)?, Vec::new());
    while added.len() < limit && added.last() != Some(&END_OF_TEXT) {
        [input] = step.run([&input])?;
        added.push(input.item()?);
    }
    Ok(added)
}

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let text = arguments.first().map_or(PROMPT, String::as_str);
    let limit = arguments.get(1).map_or(Ok(40), |limit| limit.parse()).map_err(|_| USAGE)?;
    if text.is_empty() || arguments.len() > 3 {
        return Err(USAGE.into());
    }
    let file =
        |name| hub::file(arguments.get(2).map(Path::new), ["distilbert", "distilgpt2"], name);

    let tokenizer = tokenizers::from_file(file("tokenizer.json")?)?;
    let encoded = tokenizer.encode(text, &EncodeOptions::default()).wait()?;
    let prompt = encoded[0].ids();
    if prompt.len().saturating_add(limit) > CONTEXT {
        return Err(format!("the prompt and {limit} more tokens must fit in {CONTEXT}").into());
    }

    let weights = Weights::seeded(0);
    let model = Gpt2::new(&weights);
    weights.load_model_with(file("model.safetensors")?, &model::loading())?;

    // One program takes the whole prompt, and then single tokens.
    let g = Graph::new();
    let tokens = g.input("tokens", U32, ["steps"]);
    let next = model.next_logits(tokens).argmax(-1).cast(U32);
    let mut step = g.compile([tokens], [next]).on(Cpu::default())?;

    // The first steps make those two plans and pack the weights, and are not timed.
    generate(&model, &mut step, prompt, limit.min(2))?;
    let start = Instant::now();
    let added = generate(&model, &mut step, prompt, limit)?;
    let rate = added.len() as f64 / start.elapsed().as_secs_f64();

    let continuation = tokenizer.decode(&added, &DecodeOptions::default())?;
    println!("{text}{continuation}");
    eprintln!("{rate:.1} tokens per second");
    if arguments.is_empty() && continuation != EXPECTED {
        return Err(format!("the text should go on with {EXPECTED:?}").into());
    }
    Ok(())
}
