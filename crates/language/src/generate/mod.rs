//! Generating texts, one or many at once.

mod sampler;
mod text;

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use rustc_hash::FxHashSet;
pub use sampler::{Choices, Sampler};
use seafan_graph::{Cancel, Device, Result, ensure};
use text::Text;

use crate::{Cache, LanguageModel, Tokenizer};

/// A model on a device, which continues prompts. Each is a *row*, and rows may
/// [join](Generator::join) and [leave](Generator::leave) at any time.
///
/// As an iterator it gives a [`Piece`] of each row in turn, until all have ended. One step of the
/// model serves them all. A row's keys and values stay after its end, so the next turn of a chat
/// reads only what is new.
pub struct Generator {
    cache: Cache,
    tokenizer: Tokenizer,
    context: usize,
    vocabulary: usize,
    /// Those that haven't ended, by number.
    rows: BTreeMap<usize, Row>,
    /// How many numbers have been used.
    used: usize,
    ready: VecDeque<Piece>,
}

struct Row {
    /// What the model has yet to read.
    unread: Vec<u32>,
    seen: FxHashSet<u32>,
    sampler: Sampler,
    rng: Rng,
    count: usize,
    text: Text,
}

/// One new token of a row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The number that [`Generator::join`] gave.
    pub row: usize,
    /// The token.
    pub token: u32,
    /// What it adds to the text. That is nothing while a character is incomplete, or a stop string
    /// may be coming.
    pub text: String,
    /// Why it is the row's last, if it is.
    pub end: Option<End>,
}

/// Why a text has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The model ended it.
    Model,
    /// A [stop string](Sampler::stop) came.
    Stop,
    /// It has [as many tokens](Sampler::max_tokens) as it may.
    Length,
    /// The model's context is full.
    Context,
}

impl LanguageModel {
    /// Readies it to generate on `device`. A first step packs the weights, while the tokenizer is read.
    pub fn generator(&self, device: impl Device + 'static) -> Result<Generator> {
        let mut cache = self.cache(device);
        std::thread::scope(|scope| {
            // Where there are no threads, it is read afterwards.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || self.tokenizer().map(drop));
            cache.feed(&[(0, &[0])])
        })?;
        cache.truncate(0, 0);
        Ok(Generator {
            cache,
            tokenizer: self.tokenizer()?.clone(),
            context: self.context(),
            vocabulary: self.vocabulary(),
            rows: BTreeMap::new(),
            used: 0,
            ready: VecDeque::new(),
        })
    }
}

impl Generator {
    /// The pieces of one text that continues `prompt`. Any other rows leave.
    pub fn generate(&mut self, prompt: &[u32], sampler: &Sampler) -> Result<&mut Generator> {
        (0..self.used).for_each(|row| self.leave(row));
        self.join(prompt, sampler).map(|_| self)
    }

    /// Adds a row, and gives its number, which is free again once its last piece is taken.
    pub fn join(&mut self, prompt: &[u32], sampler: &Sampler) -> Result<usize> {
        let (len, context, vocabulary) = (prompt.len(), self.context, self.vocabulary);
        sampler.check()?;
        ensure!(
            len > 0 && sampler.max_tokens > 0,
            Input,
            "a prompt needs a token, and room for one more"
        );
        ensure!(
            len <= context,
            Input,
            "the prompt has {len} tokens, and the model's context is {context}"
        );
        ensure!(
            prompt.iter().all(|&own| (own as usize) < vocabulary),
            Input,
            "the prompt has a token past the model's {vocabulary}"
        );
        // The last token is read again in any case, for its logits.
        let shared = |row| {
            self.cache
                .tokens(row)
                .iter()
                .zip(&prompt[..len - 1])
                .take_while(|(a, b)| a == b)
                .count()
        };
        let free = (0..self.used).rev().filter(|row| {
            !self.rows.contains_key(row) && self.ready.iter().all(|own| own.row != *row)
        });
        let (row, kept) =
            free.map(|row| (row, shared(row))).max_by_key(|own| own.1).unwrap_or((self.used, 0));
        self.cache.truncate(row, kept);
        self.used = self.used.max(row + 1);
        let own = Row {
            unread: prompt[kept..].into(),
            seen: prompt.iter().copied().collect(),
            sampler: sampler.clone(),
            rng: sampler.seed.map_or_else(Rng::new, Rng::with_seed),
            count: 0,
            text: Text::after(prompt, &self.tokenizer),
        };
        self.rows.insert(row, own);
        Ok(row)
    }

    /// Ends a row now.
    pub fn leave(&mut self, row: usize) {
        self.rows.remove(&row);
        self.ready.retain(|own| own.row != row);
    }

    /// Has it stop with an error, once any thread has cancelled this signal. After any error, all
    /// rows have left.
    pub fn cancel_on(&mut self, cancel: &Cancel) {
        self.cache.cancel_on(cancel);
    }

    /// What it holds of each row.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// Reads the prompts that are new, or else a token of each row.
    fn step(&mut self) -> Result<()> {
        let has_prompts = self.rows.values().any(|own| own.unread.len() > 1);
        let due = self.rows.iter().filter(|(_, own)| own.unread.len() > 1 || !has_prompts);
        let given = Vec::from_iter(due.map(|(&row, own)| (row, &own.unread[..])));
        let (mut logits, numbers) = (
            self.cache.feed(&given)?.to_vec::<f32>()?,
            Vec::from_iter(given.iter().map(|own| own.0)),
        );
        for (row, logits) in numbers.into_iter().zip(logits.chunks_mut(self.vocabulary)) {
            let own = self.rows.get_mut(&row).expect("it was just read");
            let token = own.sampler.choose(logits, &own.seen, &mut own.rng)?;
            let is_last = self.tokenizer.stops().contains(&token);
            let (mut text, has_stopped) = if is_last {
                Default::default()
            } else {
                own.text.push(token, &own.sampler.stops, &self.tokenizer)?
            };
            (own.unread, own.count) = (vec![token], own.count + 1);
            own.seen.insert(token);
            let ends = [
                (is_last, End::Model),
                (has_stopped, End::Stop),
                (own.count == own.sampler.max_tokens, End::Length),
                (self.cache.tokens(row).len() == self.context, End::Context),
            ];
            let end = ends.into_iter().find(|own| own.0).map(|own| own.1);
            if let Some(own) = end.and_then(|_| self.rows.remove(&row)).filter(|_| !has_stopped) {
                text += &own.text.rest(&self.tokenizer)?;
            }
            self.ready.push_back(Piece { row, token, text, end });
        }
        Ok(())
    }
}

impl Iterator for Generator {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        if self.ready.is_empty()
            && !self.rows.is_empty()
            && let Err(error) = self.step()
        {
            (0..self.used).for_each(|row| self.leave(row));
            return Some(Err(error));
        }
        self.ready.pop_front().map(Ok)
    }
}
