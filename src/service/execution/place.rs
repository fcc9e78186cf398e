//! The part of a plan that depends on where a request runs: alone, as a notebook's next cell, or aside from a notebook.

use super::{history::History, intent::Intent, parent::Parent, rows::ChosenRows};
use crate::{
    domain::{
        Code, Refusal,
        access::Principal,
        cell::CellInput,
        content::Content,
        ids::ScopeId,
        json::{self, Raw},
        ledger::{Batch, Ledger, Opening},
        notebook::{Carried, MAX_CELLS},
        part::InputName,
        record::Cell,
        request::{Defaults, ExecRequest},
        selection::RequireData,
        tool::call_number,
        turn::Turn,
    },
    service::inputs::parts_of,
    store::{Conversation, Input, Notebook, Store},
};

#[derive(Default)]
pub(in crate::service) enum Target {
    #[default]
    Alone,
    Cell(Box<CellPlan>),
    Aside(Box<AsidePlan>),
}

pub(in crate::service) struct CellPlan {
    pub notebook: Notebook,
    /// What the request decides of the cell's opening.
    pub asked: Opening,
    /// What later cells take from it, if that has changed.
    pub carried: Option<Carried>,
}

pub(in crate::service) struct AsidePlan {
    /// The cells to run first, and their ledger.
    pub history: History,
    pub ledger: Ledger,
    /// The number of the cell that it stands in for.
    pub number: u32,
    pub opening: Opening,
}

pub(super) enum Place<'a> {
    Alone,
    In(Box<Notebook>),
    /// The conversation's own notebook, which is made only if the request is not refused.
    InNew(ScopeId),
    /// The parent is a cell.
    Aside(&'a Parent, &'a Cell),
}

/// The notebook that a request names. An edit of a cell that never started takes that cell's place.
pub(super) async fn named_notebook(
    store: &Store,
    caller: &Principal,
    request: &mut ExecRequest,
    parent: Option<&Parent>,
) -> Result<Option<Notebook>, Refusal> {
    let unstarted = parent.and_then(|parent| parent.record.notebook.as_ref()).filter(|cell| cell.state.is_none());
    let found = match (&request.notebook_id, unstarted) {
        (Some(id), _) => store.notebook(caller, id).await?,
        (None, Some(cell)) if request.notebook.is_none() => store.notebook(caller, &cell.id).await?,
        _ => return Ok(None),
    };
    let inherited = parent.and_then(|parent| parent.record.conversation_id.as_ref());
    if request.conversation_id.as_ref().or(inherited).is_some_and(|id| Some(id) != found.conversation_id.as_ref()) {
        return Err(Refusal::invalid(format!("The notebook `{}` does not belong to that conversation.", found.id)));
    }
    request.conversation_id.clone_from(&found.conversation_id);
    request.notebook = Some(true);
    Ok(Some(found))
}

impl<'a> Place<'a> {
    /// `request.notebook` must already have its default.
    pub async fn find(
        store: &Store,
        request: &ExecRequest,
        (named, conversation): (Option<Notebook>, Option<&Conversation>),
        parent: Option<&'a Parent>,
    ) -> Result<Self, Refusal> {
        let found = match (named, request.notebook, conversation) {
            (Some(named), ..) => Some(named),
            (None, Some(true), Some(conversation)) => store.own_notebook(conversation.scope).await?,
            (None, Some(true), None) => {
                return Err(Refusal::invalid("`notebook` needs a `conversation_id`.")
                    .with_remedy("For a notebook outside any, POST /v1/notebooks and give its `notebook_id`."));
            }
            _ => {
                let cell = parent.and_then(|parent| Some((parent, parent.record.notebook.as_ref()?)));
                let started = cell.filter(|(_, cell)| cell.state.is_some());
                return Ok(started.map_or(Self::Alone, |(parent, cell)| Self::Aside(parent, cell)));
            }
        };
        match (found, conversation) {
            (Some(found), _) if found.cells >= MAX_CELLS => Err(Code::Conflict
                .refuse(format!("The notebook is full, at {MAX_CELLS} cells."))
                .with_remedy("Delete it, or make another.")),
            (Some(found), _) => Ok(Self::In(found.into())),
            (None, conversation) => Ok(conversation.map_or(Self::Alone, |found| Self::InNew(found.scope))),
        }
    }

    fn is_next_cell(&self) -> bool {
        matches!(self, Self::In(_) | Self::InNew(_))
    }

    /// Fills in what `request` leaves out. Returns the defaults' variables, if they are a notebook's lasting ones.
    pub fn complete(
        &self,
        request: &mut ExecRequest,
        intent: &Intent<'_>,
        mut defaults: Defaults,
        caller: &Principal,
    ) -> Option<Raw> {
        if let Self::In(notebook) = self {
            defaults = notebook.settings.over(defaults);
        }
        let lasting = defaults.variables.take_if(|_| self.is_next_cell());
        intent.complete(request, &defaults, caller);
        if let Self::In(notebook) = self {
            notebook.carried.fill(request);
        }
        if !matches!(self, Self::Alone) {
            request.require_data.get_or_insert(RequireData::IfQueried);
        }
        lasting
    }

    /// The scope that the execution belongs to even outside a conversation.
    pub fn scope(&self) -> Option<ScopeId> {
        match self {
            Self::Alone => None,
            Self::In(notebook) => Some(notebook.key.scope),
            Self::InNew(scope) => Some(*scope),
            Self::Aside(parent, _) => Some(parent.execution.key.scope),
        }
    }

    /// What a request decides of its cell's opening, apart from who sent it. `turn` is the conversation's current one.
    pub async fn opening(&self, store: &Store, turn: Option<&Turn>, rows: &ChosenRows) -> Result<Opening, Refusal> {
        if matches!(self, Self::Alone) {
            return Ok(Opening::default());
        }
        let latest = if self.is_next_cell() { turn.map(|turn| &turn.id) } else { rows.turn_id.as_ref() };
        let newest_result = match (turn.map(|turn| turn.results.iter().map(|result| result.key).max()), self) {
            (Some(None), Self::In(notebook)) => store.newest_result(notebook.key.scope).await?,
            (key, _) => key.flatten().unwrap_or(0),
        };
        let opening = Opening::with_rows(&parts_of(&rows.inputs), &rows.sources, rows.turn_id.as_deref());
        // An aside goes by the cell that it stands in for.
        let latest_call = turn.and_then(|turn| turn.results.last()?.summary.tool_call_id.as_deref());
        let follows_own_query = !self.is_next_cell() || latest_call.and_then(call_number).is_some();
        Ok(Opening { latest: latest.cloned().map(Batch::Turn), newest_result, follows_own_query, ..opening })
    }

    /// Settles the target, and adds to `inputs` those that come with it. `asked` is what the request decides of a cell's
    /// opening, and `chosen` what later cells take from it.
    pub async fn into_target(
        self,
        (store, caller): (&Store, &Principal),
        asked: Opening,
        chosen: Carried,
        inputs: &mut Vec<Input>,
    ) -> Result<(Target, Option<Cell>), Refusal> {
        let notebook = match self {
            Self::Alone => return Ok((Target::Alone, None)),
            Self::Aside(parent, cell) => return aside(store, (parent, cell), asked, inputs).await,
            Self::In(notebook) => *notebook,
            Self::InNew(scope) => store.ensure_own_notebook(&caller.tenant, scope).await?,
        };
        if !notebook.settings.env.is_empty() {
            inputs.push(Content::new(InputName::Env, json::to_string(&notebook.settings.env)).into());
        }
        let cell = Cell { id: notebook.id.clone(), ..Cell::default() };
        let carried = (chosen != notebook.carried).then_some(chosen);
        Ok((Target::Cell(Box::new(CellPlan { notebook, asked, carried })), Some(cell)))
    }
}

async fn aside(
    store: &Store,
    (parent, cell): (&Parent, &Cell),
    asked: Opening,
    inputs: &mut Vec<Input>,
) -> Result<(Target, Option<Cell>), Refusal> {
    let erased = || {
        Code::Conflict
            .refuse(format!("A cell that `{}` builds on has been erased, so it cannot be run again.", parent.record.id))
    };
    let notebook = store.notebook_of_record(parent.execution.key.scope, &cell.id).await?;
    let (own, _) = store.cell_notes(&notebook, cell.cell, cell.cell).await?.pop().ok_or_else(erased)?;
    let mut ledger = Ledger::default();
    store.workspace(&notebook).await?.iter().for_each(|file| ledger.set_file(&file.path, file.origin.clone()));
    let history = History { notebook, first_cell: cell.first_cell, last_cell: own.opening.follows };
    let mut ledger = history.added_to(ledger, store).await?;
    if ledger.has_gap {
        return Err(erased());
    }
    ledger.require_secrets_apart(&asked).map_err(|why| Code::Forbidden.refuse(why))?;
    ledger.start(cell.cell, &own.opening);
    let (newest_result, follows_own_query) = (own.opening.newest_result, own.opening.follows_own_query);
    let follows_own_query = follows_own_query && asked.follows_own_query;
    let opening = ledger.next(Opening { newest_result, follows_own_query, ..asked });

    // An edit may have other rows than its parent had.
    let own_input = parent.inherit(|name| *name == InputName::Cell).pop().ok_or_else(erased)?;
    let hashed: CellInput = json::parse(&store.whole_blob(&parent.execution.blob(&own_input.part)).await?)?;
    let (rows, kept) = (opening.rows, opening.kept.clone());
    inputs.push(match (hashed.rows, &hashed.kept) == (rows, &kept) {
        true => own_input,
        false => Content::new(InputName::Cell, json::to_string(&CellInput { rows, kept, ..hashed })).into(),
    });
    inputs.extend(parent.inherit(|name| matches!(name, InputName::Env | InputName::LastingVariables)));
    let shown = Cell { is_aside: true, earlier: Vec::new(), on_rebuild: Default::default(), ..cell.clone() };
    Ok((Target::Aside(Box::new(AsidePlan { history, ledger, number: cell.cell, opening })), Some(shown)))
}
