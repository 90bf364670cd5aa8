//! What only language models do.

use js_sys::Uint8Array;
use seafan::Cpu;
use seafan::language::{Generator, LanguageModel, Message, Sampler};
use serde::Deserialize;
use wasm_bindgen::prelude::*;

use crate::Core;
use crate::values::{Result, copied, parsed};

pub struct Language {
    model: LanguageModel,
    generator: Option<Generator>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    /// To continue as it is, if the model has no chat template or there are no messages.
    text: Option<String>,
    messages: Option<Vec<Message>>,
    max_tokens: Option<usize>,
    temperature: Option<f64>,
    top_k: Option<usize>,
    top_p: Option<f64>,
    min_p: Option<f64>,
    repetition_penalty: Option<f64>,
    stop: Vec<String>,
    seed: u64,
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
    pub fn prompt(&mut self, options: &str) -> Result<()> {
        let options: Options = parsed(options)?;
        let Language { model, generator } = self.language.as_mut().expect("it came from GGUF");
        let (tokenizer, mut sampler) = (model.tokenizer()?, model.sampler()?.seed(options.seed));
        macro_rules! set {
            ($($name:ident)*) => { $(sampler = options.$name.into_iter().fold(sampler, Sampler::$name);)* };
        }
        set!(max_tokens temperature top_k top_p min_p repetition_penalty);
        let sampler = options.stop.iter().fold(sampler, |own, text| own.stop(text));
        let prompt = match (options.text, options.messages) {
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
