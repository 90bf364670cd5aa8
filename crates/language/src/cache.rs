//! The keys and values of some texts, and the step that extends them.

use std::cell::RefCell;
use std::sync::Arc;

use seafan_gguf::Storage;
use seafan_graph::{
    Attention, Cancel, Device, Graph, Precision, Program, Result, State, Updates, Var, ensure,
    shape,
};
use seafan_tensor::DType::{self, F16, F32, I64, U32};
use seafan_tensor::{Tensor, f16};

use crate::LanguageModel;
use crate::decoder::{Decoder, Memory};

/// The most tokens in one step. A longer prompt takes several.
const STEP_TOKENS: usize = 512;

/// The fewest positions that a row has room for.
const LEAST_ROOM: usize = 256;

/// Texts that a model has read, on a device. Each is a *row*, with a length of its own.
///
/// It makes room as rows come and grow, up to the model's context. Keys and values are `f32` where
/// the model runs in `f32`, and `f16` where its activations are rounded anyway.
pub struct Cache {
    decoder: Arc<Decoder>,
    device: Box<dyn Device>,
    rows: Vec<Vec<u32>>,
    room: Option<Room>,
    cancel: Cancel,
}

/// All rows lie in turn along one axis, so a step can take any of them, and each query sees a span of
/// it.
struct Room {
    rows: usize,
    positions: usize,
    /// The keys and the values of each layer: `[key heads, rows × positions, width]`.
    states: Vec<[State; 2]>,
    step: Program,
}

impl LanguageModel {
    /// An empty cache on a device, for a program that wants logits and no text.
    pub fn cache(&self, device: impl Device + 'static) -> Cache {
        let (decoder, device) = (self.decoder.clone(), Box::new(device));
        let cancel = device.chosen_cancel().cloned().unwrap_or_default();
        Cache { decoder, device, rows: Vec::new(), room: None, cancel }
    }
}

impl Cache {
    /// The tokens that a row holds.
    pub fn tokens(&self, row: usize) -> &[u32] {
        self.rows.get(row).map_or(&[], Vec::as_slice)
    }

    /// Forgets all but a row's first `len` tokens.
    pub fn truncate(&mut self, row: usize, len: usize) {
        self.rows.get_mut(row).into_iter().for_each(|own| own.truncate(len));
    }

    /// Has its steps stop with an error, once any thread has cancelled this signal.
    pub fn cancel_on(&mut self, cancel: &Cancel) {
        self.room.iter_mut().for_each(|room| room.step.cancel_on(cancel));
        self.cancel = cancel.clone();
    }

    /// Appends some tokens to each of some rows, and gives the logits of the tokens that follow those:
    /// `f32 [given rows, vocabulary]`. After an error, each row is as it was.
    pub fn feed(&mut self, given: &[(usize, &[u32])]) -> Result<Tensor> {
        let (context, vocabulary) = (self.decoder.config.context(), self.decoder.config.vocabulary);
        let lengths = Vec::from_iter(given.iter().map(|&(row, _)| self.tokens(row).len()));
        for (at, (&(row, tokens), held)) in given.iter().zip(&lengths).enumerate() {
            let len = held + tokens.len();
            ensure!(
                len > *held && given[..at].iter().all(|own| own.0 != row),
                Input,
                "row {row} must be given once, with a token or more"
            );
            ensure!(
                len <= context,
                Input,
                "the text has {len} tokens, and the model's context is {context}"
            );
            self.reserve(row.saturating_add(1), len)?;
        }
        let mut feed = || {
            if given
                .first()
                .is_some_and(|first| given.iter().all(|own| own.1.len() == first.1.len()))
            {
                return self.feed_alike(given);
            }
            let each = given.iter().map(|&own| self.feed_alike(&[own])?.to_vec::<f32>());
            Tensor::new([given.len(), vocabulary], each.collect::<Result<Vec<_>>>()?.concat())
        };
        feed().inspect_err(|_| {
            given.iter().zip(lengths).for_each(|(own, len)| self.truncate(own.0, len))
        })
    }

    /// The tape of its latest step, with each line's mean time over `runs` steps that give `count`
    /// tokens to each of the first `rows` rows. Those stay as they are.
    #[doc(hidden)]
    pub fn profile(
        &mut self,
        rows: usize,
        count: usize,
        runs: u32,
    ) -> Result<seafan_graph::Report> {
        let (tokens, longest) =
            (vec![0; count.min(STEP_TOKENS / rows).max(1)], self.rows.iter().map(Vec::len).max());
        self.reserve(rows, longest.unwrap_or(0) + tokens.len())?;
        let inputs = self.inputs(&Vec::from_iter((0..rows).map(|row| (row, &tokens[..]))))?;
        self.step().profile(&inputs.each_ref().map(Tensor::view), runs)
    }

    fn step(&mut self) -> &mut Program {
        &mut self.room.as_mut().expect("there is room").step
    }

    /// The tokens, and each row's number and length.
    fn inputs(&self, given: &[(usize, &[u32])]) -> Result<[Tensor; 3]> {
        let (rows, count) = (given.len(), given[0].1.len());
        Ok([
            Tensor::from_fn([rows, count], |at| given[at / count].1[at % count])?,
            Tensor::from_fn([rows, 1], |at| given[at].0 as i64)?,
            Tensor::from_fn([rows, 1], |at| self.rows[given[at].0].len() as i64)?,
        ])
    }

    /// Each row gets as many tokens.
    fn feed_alike(&mut self, given: &[(usize, &[u32])]) -> Result<Tensor> {
        let (len, mut start) = (given[0].1.len(), 0);
        loop {
            let end = len.min(start + (STEP_TOKENS / given.len()).max(1));
            let part =
                Vec::from_iter(given.iter().map(|&(row, tokens)| (row, &tokens[start..end])));
            let inputs = self.inputs(&part)?;
            let [logits] = self.step().run_batch(&inputs)?;
            part.iter().for_each(|&(row, tokens)| self.rows[row].extend(tokens));
            if end == len {
                return Ok(logits);
            }
            start = end;
        }
    }

    /// Makes room for so many rows of so many tokens. Room is doubled, so that this seldom compiles
    /// again.
    pub fn reserve(&mut self, rows: usize, tokens: usize) -> Result<()> {
        let had = self.room.as_ref().map_or([0; 2], |own| [own.rows, own.positions]);
        if rows <= had[0] && tokens <= had[1] {
            return Ok(());
        }
        let config = &self.decoder.config;
        let doubled = |own: usize| own.checked_next_power_of_two().unwrap_or(own);
        let (rows, positions) = (
            doubled(rows).max(had[0]),
            doubled(tokens.max(LEAST_ROOM)).min(config.context()).max(had[1]),
        );
        let (dtype, shape) =
            (self.dtype(), [config.key_heads, rows.saturating_mul(positions), config.head_width]);
        let state = |layer: usize, part: usize| {
            let mut all = Tensor::zeros(dtype, shape)?;
            if let Some(old) =
                self.room.as_ref().map(|room| room.states[layer][part].get()).transpose()?
            {
                let bytes = config.head_width * dtype.size();
                for (at, old) in old.bytes().chunks(had[1] * bytes).enumerate() {
                    let (head, row) = (at / had[0], at % had[0]);
                    let used = &old[..self.rows[row].len() * bytes];
                    all.bytes_mut()[(head * rows + row) * positions * bytes..][..used.len()]
                        .copy_from_slice(used);
                }
            }
            Result::<_>::Ok(State::scratch(
                format!("cache.{layer}.{}", ["keys", "values"][part]),
                all,
            ))
        };
        let states = self
            .decoder
            .layers()
            .map(|layer| Ok([state(layer, 0)?, state(layer, 1)?]))
            .collect::<Result<Vec<_>>>()?;
        let mut step = compile(&self.decoder, &states, positions, &*self.device)?;
        step.cancel_on(&self.cancel);
        if self.room.is_some() {
            // A plan holds the packed weights, which would otherwise go with the old program.
            step.prepare(&[&[1, 1][..]; 3])?;
        }
        self.rows.resize(rows, Vec::new());
        self.room = Some(Room { rows, positions, states, step });
        Ok(())
    }

    fn dtype(&self) -> DType {
        let has_blocks = self
            .decoder
            .parts
            .iter()
            .any(|own| matches!(own.weight.stored.storage, Storage::Blocks(_)));
        let is_rounded =
            self.device.chosen_precision().map_or(has_blocks, |own| own != Precision::F32);
        // Kernels read halves in whole vectors.
        if is_rounded && self.decoder.config.head_width.is_multiple_of(16) { F16 } else { F32 }
    }
}

fn compile(
    decoder: &Decoder,
    states: &[[State; 2]],
    positions: usize,
    device: &dyn Device,
) -> Result<Program> {
    let g = Graph::new();
    let tokens = g.input("tokens", U32, shape!["rows", "count"]);
    let [rows, lengths] = ["numbers", "lengths"].map(|name| g.input(name, I64, shape!["rows", 1]));
    let (own, starts) = (lengths + g.arange(tokens.dim(1)), rows * positions as i64);
    let (pass, step) = (
        decoder.pass(own),
        Step { states, starts, places: starts + own, updates: RefCell::default() },
    );
    let last = decoder.layers().end - 1;
    let x = decoder
        .layers()
        .fold(pass.embed(tokens), |x, layer| pass.layer(layer, x, &step, layer == last));
    g.compile([tokens, rows, lengths], [pass.logits(x).flatten(1)])
        .with(step.updates.take())
        .on(device)
}

struct Step<'a, 'g> {
    states: &'a [[State; 2]],
    /// Where each row starts, and where each token's key goes.
    starts: Var<'g>,
    places: Var<'g>,
    updates: RefCell<Updates<'g>>,
}

impl<'g> Memory<'g> for Step<'_, 'g> {
    fn attend(
        &self,
        layer: usize,
        [q, k, v]: [Var<'g>; 3],
        options: Attention<'g>,
        window: Option<usize>,
    ) -> Var<'g> {
        let (g, places) = (q.graph(), self.places.flatten(0).reshape(shape![1, -1, 1]));
        let [keys, values] = [(0, k), (1, v)].map(|(part, new)| {
            let state = &self.states[layer][part];
            let new = if state.dtype() == F16 {
                new.clamp(f16::MIN.to_f32(), f16::MAX.to_f32()).cast(F16)
            } else {
                new
            };
            let all = g.state(state).scatter(
                1,
                places,
                new.reshape(shape![-1, new.dim(2), new.dim(3)]).transpose(0, 1),
            );
            self.updates.replace_with(|own| std::mem::take(own).set(state, all));
            all.cast(F32).unsqueeze(1)
        });
        let last = if q.dim(-2) == k.dim(1) { self.places } else { self.places.slice(1, -1..) };
        let first = window.map_or(self.starts, |own| self.starts.maximum(last - (own as i64 - 1)));
        let [first, last] = [first, last].map(|own| own.unsqueeze(1).unsqueeze(1));
        q.attention(keys, values, options.since(first).up_to(last))
    }
}
