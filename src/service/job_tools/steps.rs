//! New calls and answers on their way into the store.

use crate::{
    domain::{
        content::Content,
        part::InputName,
        shorten::clip,
        tool::{Asked, Reply, Step},
    },
    service::inputs::parts_of,
    store::Input,
};

const MAX_ERROR_BYTES: usize = 4000;

#[derive(Default)]
pub struct Steps {
    pub steps: Vec<Step>,
    pub inputs: Vec<Input>,
}

/// What one call is answered with.
pub struct Answer {
    pub reply: Reply,
    pub inputs: Vec<Input>,
    /// What was found suspect in reading its rows.
    pub warnings: Vec<String>,
}

impl Answer {
    pub fn value(number: u32, json: &Content) -> Self {
        Self::of(Reply::Value, json.renamed(&InputName::ToolAnswer(number).to_string()))
    }

    pub fn error(number: u32, message: &str) -> Self {
        Self::of(Reply::Error, Content::new(InputName::ToolError(number), clip(message, MAX_ERROR_BYTES)))
    }

    fn of(reply: Reply, content: Content) -> Self {
        Self { reply, inputs: vec![content.into()], warnings: Vec::new() }
    }
}

impl Steps {
    /// A new call, which is `text` as JSON. With a `refusal`, the application never hears of it.
    pub fn ask(&mut self, number: u32, (asked, text): (Asked, String), refusal: Option<&str>) {
        let mut inputs = vec![Content::new(InputName::ToolCall(number), text).into()];
        inputs.extend(refusal.iter().flat_map(|why| Answer::error(number, why).inputs));
        let (parts, reply) = (parts_of(&inputs), refusal.map(|_| Reply::Error));
        self.steps.push(Step { number, asked: Some(asked), reply, parts, warnings: Vec::new() });
        self.inputs.extend(inputs);
    }

    pub fn answer(&mut self, number: u32, Answer { reply, inputs, warnings }: Answer) {
        self.steps.push(Step { number, asked: None, reply: Some(reply), parts: parts_of(&inputs), warnings });
        self.inputs.extend(inputs);
    }
}
