//! Which tools a request's job gets, and who answers them: the application, or the record of the execution that it edits or
//! replays.

use super::parent::Parent;
use crate::{
    domain::{
        Code, Refusal,
        content::Content,
        part::InputName,
        selection::Sources,
        tool::{Tool, ToolUse},
    },
    store::Input,
};

/// What the record says of the tools, and their inputs. `sources` is made to declare the queries among those.
pub fn given_tools(
    declared: Option<Vec<Tool>>,
    parent: Option<&Parent>,
    sources: &mut Sources,
) -> Result<(Option<ToolUse>, Vec<Input>), Refusal> {
    sources.take_queried(&Sources::default());
    match (declared, parent.and_then(|parent| Some((parent, parent.record.tools.clone()?)))) {
        (Some(tools), _) if !tools.is_empty() => {
            let declarations = Content::new(InputName::Tools, Tool::list_to_json(&tools));
            Ok((Some(ToolUse::declaring(&tools)), vec![declarations.into()]))
        }
        (None, Some((Parent { record, .. }, _))) if !record.status.is_final() => Err(Code::Conflict
            .refuse(format!("`{}` has not finished, so its tools' answers are not all known.", record.id))),
        (None, Some((parent, mut tools))) => {
            tools.answered_from.get_or_insert(parent.record.id.clone());
            sources.take_queried(&parent.record.sources);
            Ok((Some(tools), parent.inherit(InputName::belongs_to_tools)))
        }
        _ => Ok((None, Vec::new())),
    }
}
