//! Chat templates. They run with no way to files, and with a bounded number of steps.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, ErrorKind, Value};
use seafan_graph::{Result, error};
use serde::{Deserialize, Serialize};
use serde_json::ser::{PrettyFormatter, Serializer};

use super::{ROLES, Tokenizer};

/// The steps that a template may take, and so many more for each message and for each of its bytes.
const FUEL: [u64; 3] = [100_000, 10_000, 10];

/// One turn of a chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// A turn of any role.
    pub fn new(role: &str, content: &str) -> Message {
        Message { role: role.into(), content: content.into() }
    }

    /// A user's turn.
    pub fn user(content: &str) -> Message {
        Message::new("user", content)
    }

    /// The model's turn.
    pub fn assistant(content: &str) -> Message {
        Message::new("assistant", content)
    }
}

impl Tokenizer {
    /// Whether the model has a chat template. One that has none only continues texts.
    pub fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// The prompt that has the model answer these messages.
    pub fn chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.chat_tokens(messages, true)
    }

    pub(crate) fn chat_tokens(&self, messages: &[Message], is_open: bool) -> Result<Vec<u32>> {
        let template = self
            .template
            .as_ref()
            .ok_or_else(|| error!(Unsupported, "the model has no chat template"))?;
        let text = self
            .render(template, messages, is_open)
            .map_err(|error| error!(Input, "the chat template failed: {error}"))?;
        self.tokens(&text, false)
    }

    fn render(
        &self,
        template: &str,
        messages: &[Message],
        is_open: bool,
    ) -> Result<String, minijinja::Error> {
        let (mut all, invalid) = (Environment::new(), |text: String| {
            minijinja::Error::new(ErrorKind::InvalidOperation, text)
        });
        all.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        all.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let more = messages.iter().map(|own| FUEL[1] + FUEL[2] * own.content.len() as u64);
        all.set_fuel(Some(FUEL[0] + more.sum::<u64>()));
        all.add_test("iterable", |own: &Value| !own.is_none() && own.try_iter().is_ok());
        all.add_filter("tojson", move |own: &Value, options: Kwargs| {
            to_json(own, options.get("indent")?).map_err(|error| invalid(error.to_string()))
        });
        all.add_function("raise_exception", move |text: String| Err::<String, _>(invalid(text)));
        all.add_function("strftime_now", move |form: String| {
            jiff::fmt::strtime::format(form, &jiff::ZonedDateTime::now())
                .map_err(|error| invalid(error.to_string()))
        });
        let roles = ROLES
            .iter()
            .zip(&self.roles)
            .filter_map(|((key, _), text)| Some((*key, Value::from(text.as_deref()?))));
        let given = [
            ("messages", Value::from(Serde(messages))),
            ("add_generation_prompt", is_open.into()),
            ("tools", ().into()),
            ("documents", ().into()),
        ];
        roles.chain(given).for_each(|(key, value)| all.add_global(key, value));
        // `transformers` has a tag of its own around the model's turns, which only marks them.
        let tags = [(" generation ", " if true "), (" endgeneration ", " endif ")];
        let marks = tags.iter().flat_map(|(old, new)| {
            ["{%", "{%-"].map(|open| [old, new].map(|own| format!("{open}{own}")))
        });
        all.render_str(
            &marks.fold(template.to_owned(), |text, [old, new]| text.replace(&old, &new)),
            (),
        )
    }
}

/// As Python writes it, with nothing escaped for HTML.
fn to_json(value: &Value, indent: Option<u8>) -> serde_json::Result<String> {
    let (spaces, mut bytes) = (vec![b' '; indent.unwrap_or(0).into()], Vec::new());
    value.serialize(&mut Serializer::with_formatter(
        &mut bytes,
        PrettyFormatter::with_indent(&spaces),
    ))?;
    let text = String::from_utf8_lossy(&bytes);
    Ok(if indent.is_some() { text.into() } else { text.replace(",\n", ", ").replace('\n', "") })
}
