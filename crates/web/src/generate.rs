//! What only language models do.

use js_sys::Uint8Array;
use seafan::Cpu;
use seafan::language::{Generator, LanguageModel, Message};
use serde::Deserialize;
use wasm_bindgen::prelude::*;

use crate::Core;
use crate::values::{Result, copied, parsed};

pub struct Language {
    model: LanguageModel,
    generator: Option<Generator>,
}

#[derive(Deserialize)]
struct Prompt {
    /// To continue as it is, if the model has no chat template or there are no messages.
    text: Option<String>,
    messages: Option<Vec<Message>>,
}

#[wasm_bindgen]
impl Core {
    /// See [`LanguageModel::from_bytes`].
    #[wasm_bindgen(js_name = loadGguf)]
    pub fn load_gguf(bytes: &Uint8Array) -> Result<Core> {
        let model = LanguageModel::from_bytes(copied(bytes)?)?;
        let core = Core::new(model.clone().into());
        Ok(Core { language: Some(Language { model, generator: None }), ..core })
    }

    /// Begins a text, in place of any other.
    pub fn prompt(&mut self, prompt: &str, choices: &str) -> Result<()> {
        let Prompt { text, messages } = parsed(prompt)?;
        let Language { model, generator } = self.language.as_mut().expect("it came from GGUF");
        let (tokenizer, sampler) = (model.tokenizer()?, model.sampler()?.with(parsed(choices)?));
        let prompt = match (text, messages) {
            (Some(text), messages) if messages.is_none() || !tokenizer.has_template() => {
                tokenizer.encode(&text)?
            }
            (_, messages) => tokenizer.chat(&messages.unwrap_or_default())?,
        };
        let generator = match generator {
            Some(known) => known,
            none => none.insert(model.generator(Cpu::default())?),
        };
        Ok(generator.generate(&prompt, &sampler).map(drop)?)
    }

    /// What the next token adds to the text, unless that has ended.
    pub fn piece(&mut self) -> Result<Option<String>> {
        let piece =
            self.language.as_mut().and_then(|own| own.generator.as_mut()?.next()).transpose()?;
        Ok(piece.map(|own| own.text))
    }
}
