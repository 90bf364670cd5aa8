//! Trains an LSTM to predict the next character of a sonnet, and then lets it write.
//!
//! `cargo run --release --example char_rnn` takes a few seconds. Given the first words, the network
//! must recite the rest with no mistake. It then writes again, with chance in each choice.

use seafan::prelude::*;

/// William Shakespeare's Sonnet 18.
const TEXT: &str = "\
Shall I compare thee to a summer's day?
Thou art more lovely and more temperate:
Rough winds do shake the darling buds of May,
And summer's lease hath all too short a date;
Sometime too hot the eye of heaven shines,
And often is his gold complexion dimm'd;
And every fair from fair sometime declines,
By chance or nature's changing course untrimm'd;
But thy eternal summer shall not fade,
Nor lose possession of that fair thou ow'st;
Nor shall death brag thou wander'st in his shade,
When in eternal lines to time thou grow'st:
So long as men can breathe or eyes can see,
So long lives this, and this gives life to thee.
";
const PROMPT: &str = "Shall I compare";
const ASCII: usize = 128;
const HIDDEN: usize = 96;
const WINDOW: usize = 48;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let weights = Weights::seeded(7);
    let embed = Embedding::new(&weights.at("embed"), ASCII, 24);
    let lstm = Lstm::new(&weights.at("lstm"), 24, HIDDEN);
    let head = Linear::new(&weights.at("head"), HIDDEN, ASCII);

    let g = Graph::new();
    let [text, following] = ["text", "following"].map(|name| g.input(name, U8, ["batch", "steps"]));
    let loss = cross_entropy(head.forward(lstm.forward(embed.forward(text))), following);

    // Each window of the text is an example, and its labels are the window after it.
    let windows = |shift: usize| {
        let character = |at: usize| TEXT.as_bytes()[at / WINDOW + at % WINDOW + shift];
        Tensor::from_fn([TEXT.len() - WINDOW, WINDOW], character)
    };
    let data = Dataset::new([windows(0)?, windows(1)?])?;
    let objective = Objective::new([text, following], loss);
    Fit::new(&data).epochs(20).run(&objective, &Adam::new(0.01), &weights, &Cpu::default())?;

    // To write, the state goes out of each step and into the next. The greatest logit, once Gumbel
    // noise is added, is a draw from the softmax.
    let (text, temperature) = (g.input("text", U8, shape![1, "n"]), g.input("t", F32, shape![]));
    let [h, c] = ["h", "c"].map(|name| g.input(name, F32, [1, 1, HIDDEN]));
    let (_, last) = lstm.forward_with(embed.forward(text), Recurrence::new().state([h, c]));
    let noise = -(-weights.random().uniform(&g, F32, [ASCII]).maximum(1e-9).log()).log();
    let chosen = (head.forward(last[0]) + temperature * noise).argmax(-1).cast(U8);
    let program = g.compile([text, h, c, temperature], [chosen, last[0], last[1]]);
    let mut next = program.on(Cpu::default())?;
    let mut write = |temperature: f32| -> Result<String> {
        let mut text = Tensor::new([1, PROMPT.len()], PROMPT.as_bytes())?;
        let (zeros, mut written) = (Tensor::zeros(F32, [1, 1, HIDDEN])?, PROMPT.to_owned());
        let (mut h, mut c) = (zeros.clone(), zeros);
        while written.len() < TEXT.len() {
            [text, h, c] = next.run([&text, &h, &c, &Tensor::scalar(temperature)])?;
            written.push(text.item::<u8>()?.into());
        }
        Ok(written)
    };

    let recited = write(0.0)?;
    println!("\n{recited}\nAt a temperature of 1.5:\n\n{}", write(1.5)?);
    if recited == TEXT { Ok(()) } else { Err("it should recite the sonnet".into()) }
}
