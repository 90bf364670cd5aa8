//! Text from a language model, piece by piece.

use std::sync::Arc;

use parking_lot::Mutex;
use pyo3::prelude::*;
use seafan::Result;
use seafan::graph::ensure;
use seafan::language::{End, Generator, Message, Sampler};

use crate::calls::{detached, warn};
use crate::model::Loaded;

/// A prompt, or an example to learn.
#[derive(FromPyObject)]
pub enum Words {
    #[pyo3(annotation = "str")]
    Text(String),
    #[pyo3(annotation = "list of dicts with `role` and `content`")]
    Chat(Vec<Turn>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Turn {
    role: String,
    content: String,
}

pub fn messages(turns: &[Turn]) -> Vec<Message> {
    turns.iter().map(|own| Message::new(&own.role, &own.content)).collect()
}

/// An iterator over the pieces of a text, each of which is computed when it is asked for.
#[pyclass(module = "seafan")]
pub struct Text {
    loaded: Arc<Loaded>,
    /// It is gone once the text has ended. The lock only makes it `Sync`.
    generator: Mutex<Option<Generator>>,
}

impl Text {
    pub fn start(
        loaded: Arc<Loaded>,
        prompt: &Words,
        raw: bool,
        sampler: &Sampler,
    ) -> Result<Text> {
        let model = loaded.language()?;
        let tokenizer = model.tokenizer()?;
        let tokens = match prompt {
            Words::Text(text) if raw || !tokenizer.has_template() => tokenizer.encode(text)?,
            Words::Text(text) => tokenizer.chat(&[Message::user(text)])?,
            Words::Chat(turns) => {
                ensure!(!raw, Argument, "`raw` is for a text, and not for a chat");
                tokenizer.chat(&messages(turns))?
            }
        };
        let idle = loaded.generator.lock().take();
        let mut generator = idle.map_or_else(|| model.generator(loaded.stoppable()), Ok)?;
        generator.generate(&tokens, sampler)?;
        Ok(Text { loaded, generator: Some(generator).into() })
    }

    /// The next piece that isn't empty.
    pub fn piece(&mut self) -> Result<Option<String>> {
        for piece in self.generator.get_mut().iter_mut().flatten() {
            let piece = piece?;
            if piece.end == Some(End::Context) {
                warn("the text was cut, since the model's context is full");
            }
            if !piece.text.is_empty() {
                return Ok(Some(piece.text));
            }
        }
        self.close();
        Ok(None)
    }
}

#[pymethods]
impl Text {
    fn __iter__(own: PyRef<'_, Self>) -> PyRef<'_, Self> {
        own
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<String>> {
        // A consumer such as `list` runs no Python between two pieces.
        py.check_signals()?;
        detached(py, || self.piece())
    }

    /// Ends the text here.
    fn close(&mut self) {
        if let Some(generator) = self.generator.get_mut().take() {
            *self.loaded.generator.lock() = Some(generator);
        }
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        self.close();
    }
}
