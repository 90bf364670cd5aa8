//! Ranks sentences by their similarity to a question, with a pretrained ONNX model.
//!
//! `cargo run --release --features hub --example embed` fetches the model, which takes 90 MB. Add
//! a folder that has `onnx/model.onnx` and `tokenizer.json`, and it reads those.

mod minilm;

use minilm::{Encoder, Outcome};
use seafan::prelude::*;

const QUESTION: &str = "How do I keep bread from going stale?";

/// The first is the answer, and must come out on top.
const SENTENCES: [&str; 8] = [
    "Wrap the loaf in cloth and store it somewhere cool, or freeze it in slices.",
    "The train was late.",
    "Sourdough rises slowly, because wild yeast is weaker than the kind sold in packets.",
    "Compilers turn source code into machine code.",
    "Milk lasts longer at the back of the fridge.",
    "She plays the cello.",
    "A sea fan is a soft coral that spreads its branches across the current to catch plankton.",
    "The bakery on the corner opens at six.",
];

fn main() -> Outcome<()> {
    let encoder = Encoder::load(std::env::args_os().nth(1).map(Into::into))?;

    // One program serves batches of any size and length.
    let g = Graph::new();
    let tokens = g.input("tokens", I64, shape!["batch", "length"]);
    let vectors = encoder.forward(tokens);
    let directions = vectors / (vectors * vectors).sum(Keep(1)).sqrt();
    let mut embed = g.compile([tokens], [directions]).on(Cpu::default())?;

    let [question] = embed.run([&encoder.tokenize(&[QUESTION])?])?;
    let question: &[f32] = question.as_slice()?;
    let mut ranking = Vec::new();
    for batch in SENTENCES.chunks(3) {
        let [directions] = embed.run([&encoder.tokenize(batch)?])?;
        for (direction, sentence) in directions.as_slice::<f32>()?.chunks(question.len()).zip(batch)
        {
            let cosine: f32 = direction.iter().zip(question).map(|(a, b)| a * b).sum();
            ranking.push((cosine, *sentence));
        }
    }
    ranking.sort_by(|a, b| b.0.total_cmp(&a.0));

    println!("{QUESTION}");
    ranking.iter().for_each(|(cosine, sentence)| println!("{cosine:8.4}  {sentence}"));
    if ranking[0].1 == SENTENCES[0] { Ok(()) } else { Err("the answer should be first".into()) }
}
