//! One answer while its numbers are being looked for. Each number keeps the best source that it is offered.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{
    code::Constants,
    evidence::{Body, Collector, Match, Outputs, Scanned, Wanted, each_number, read_json},
    interval::Interval,
    labels::each_label,
    prose::{Claim, Units, claims},
    repair::{self, Finding},
    report::{CheckedNumber, NumberStatus, Origin},
};
use crate::domain::{Code, Refusal, json, limits, turn::StoredResult};

const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_NUMBERS: usize = 2000;
/// How much of a question is read for labels.
const QUESTION_BYTES: usize = 2 << 10;
/// How often, in one check, the rows that a sentence names are searched.
const NAMED_SEARCHES: usize = 20_000;
/// For how many of a body's unmatched numbers slips are tried.
const SLIPS_TRIED: usize = 100;
/// The fields of a query result that say what was asked, and not what was found.
const NOT_FINDINGS: [&str; 7] = ["arguments", "tool", "tool_call_id", "table_name", "turn_id", "query", "sql"];

struct Number {
    claim: Claim,
    intervals: Vec<Interval>,
    checked: CheckedNumber,
    /// Of the value that gave it its status, from what it states.
    distance: f64,
    /// Whether its nearest value is other than a slip away, and how far.
    nearness: Option<(bool, f64)>,
    matches_by_chance: bool,
    /// The value that gave it its status only rounds to it, and its sentence does not name that value.
    is_doubtful: bool,
    /// Where code echoed exactly this number.
    echo: Option<(Origin, String)>,
    is_setting: bool,
}

#[derive(Default)]
pub struct AnswerCheck {
    numbers: Vec<Number>,
    units: Units,
    wanted: Wanted,
    named_searches: usize,
}

impl AnswerCheck {
    /// `context` is what may tell in which units values are kept: code, outputs and the names of columns.
    pub fn new<'a>(text: &str, question: &'a str, context: impl Iterator<Item = &'a str>) -> Result<Self, Refusal> {
        let claims = claims(text, MAX_NUMBERS + 1);
        if claims.len() > MAX_NUMBERS {
            return Err(Code::TooLarge.refuse(format!("`text` has more than the limit of {MAX_NUMBERS} numbers.")));
        }
        let (mut units, mut asked) = (Units::default(), Vec::new());
        context.chain([question]).for_each(|text| units.note(text));
        each_label(&question[..question.floor_char_boundary(QUESTION_BYTES)], |label| asked.push(label.to_owned()));
        let offsets: Vec<_> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
        // A short quantity is in many rows, and so names none: the 28 of "28%".
        let quantities = claims
            .iter()
            .filter(|claim| !claim.may_be_setting)
            .flat_map(Claim::values)
            .filter(|value| value.abs() < 100.0);
        let quantities: HashSet<_> = quantities.map(|value| value.to_string()).collect();
        let number = |mut claim: Claim| {
            claim.labels.retain(|label| !quantities.contains(label));
            claim.labels.extend(asked.iter().cloned());
            claim.labels.sort_unstable();
            claim.labels.dedup();
            let written = &text[offsets[claim.span.start]..offsets[claim.span.end]];
            let checked = CheckedNumber::unsupported(written, claim.span.clone());
            let intervals = claim.intervals(&units);
            Number {
                claim,
                intervals,
                checked,
                distance: 0.0,
                nearness: None,
                matches_by_chance: false,
                is_doubtful: false,
                echo: None,
                is_setting: false,
            }
        };
        let numbers: Vec<_> = claims.into_iter().map(number).collect();
        let wanted = Arc::new(numbers.iter().flat_map(|number| &number.claim.labels).cloned().collect());
        Ok(Self { numbers, units, wanted, named_searches: NAMED_SEARCHES })
    }

    pub fn require_size(text: &str) -> Result<(), Refusal> {
        let too_long =
            || Code::TooLarge.refuse(format!("`text` is over the limit of {}.", limits::size(MAX_TEXT_BYTES as u64)));
        if text.len() > MAX_TEXT_BYTES { Err(too_long()) } else { Ok(()) }
    }

    /// What a body must be read with.
    pub fn wanted(&self) -> &Wanted {
        &self.wanted
    }

    /// Whether a source of this kind could still change a number's status.
    pub fn could_use(&self, status: NumberStatus) -> bool {
        self.numbers.iter().any(|number| number.checked.status > status)
    }

    /// `status` is that of a value that it computed.
    pub fn search_execution(&mut self, status: NumberStatus, origin: &Origin, outputs: Outputs, constants: &Constants) {
        for body in outputs.into_bodies(constants.echoes()) {
            self.search(status, origin, &body);
            for number in &mut self.numbers {
                if let Some(echo) = body.find_echo(&number.intervals) {
                    number.offer(NumberStatus::Typed, origin, &body, echo);
                    if echo.distance == 0.0 && status == NumberStatus::Computed {
                        number.echo = Some((origin.clone(), body.spot(echo)));
                    }
                }
            }
            if status == NumberStatus::Computed {
                self.note_nearest(origin, &body);
            }
        }
        self.note_settings(constants.settings.iter().copied());
    }

    /// For when all of the turn's executions have been searched. That code typed these very digits explains a number better
    /// than a value that happens to round to them.
    pub fn weigh_echoes(&mut self) {
        for Number { checked, echo, .. } in self.numbers.iter_mut().filter(|number| number.is_doubtful) {
            if let Some((origin, spot)) = echo.take() {
                (checked.status, checked.origin, checked.spot, checked.position) =
                    (NumberStatus::Typed, origin, Some(spot), None);
            }
        }
    }

    pub fn search(&mut self, status: NumberStatus, origin: &Origin, body: &Body) {
        for number in
            self.numbers.iter_mut().filter(|number| number.checked.status >= status && body.holds(&number.intervals))
        {
            // A row that the sentence names is also the better spot to point to.
            let may_search = self.named_searches > 0;
            self.named_searches -= usize::from(may_search);
            let named = may_search.then(|| body.find_named(&number.intervals, &number.claim.labels)).flatten();
            match named.or_else(|| body.find(&number.intervals)) {
                Some(found) if number.offer(status, origin, body, found) => {
                    number.is_doubtful = named.is_none() && body.is_doubtful(found);
                }
                Some(_) => number.is_doubtful &= named.is_none(),
                None => number.matches_by_chance = true,
            }
        }
    }

    /// A repair message that came back as a question holds the very numbers that were flagged, so it is no source.
    pub fn search_question(&mut self, origin: &Origin, question: &str) {
        let question = repair::without_repair(question);
        let mut values = Collector::new(&self.wanted);
        // "patient 4711" and "top 5" state no quantity, but an answer may use their numbers as one.
        each_number(question, |scanned| {
            if scanned.number.fract() == 0.0 {
                values.add(scanned)
            }
        });
        for claim in claims(question, MAX_NUMBERS) {
            claim.values().for_each(|number| {
                values.add(Scanned { is_percentage: claim.is_percentage(), ..Scanned::plain(number) })
            });
        }
        self.search(NumberStatus::Question, origin, &values.finish_at("question"));
    }

    /// What a query result says beside its rows. Its arguments are choices, like the constants that code calculates with.
    pub fn search_result(
        &mut self,
        status: NumberStatus,
        origin: &Origin,
        StoredResult { summary, envelope, .. }: &StoredResult,
    ) {
        let name = summary.table_name.as_deref().unwrap_or("rows");
        self.search(status, origin, &Collector::new(&self.wanted).row_count(name, summary.row_count));
        let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(envelope).unwrap_or_default();
        fields.retain(|field, _| !NOT_FINDINGS.contains(&field.as_str()));
        self.search(status, origin, &read_json(name.into(), &json::to_raw(&fields), &self.wanted));
        let mut settings = Vec::new();
        each_number(summary.arguments.as_deref().map_or("", RawValue::get), |scanned| settings.push(scanned.number));
        self.note_settings(settings.into_iter());
    }

    fn note_settings(&mut self, settings: impl Iterator<Item = f64>) {
        let settings: HashSet<_> = settings.map(|setting| setting.abs().to_bits()).collect();
        for number in self.numbers.iter_mut().filter(|number| number.claim.may_be_setting) {
            number.is_setting |=
                number.intervals.iter().any(|interval| settings.contains(&interval.stated.abs().to_bits()));
        }
    }

    fn note_nearest(&mut self, origin: &Origin, body: &Body) {
        let flagged = self.numbers.iter_mut().filter(|number| number.checked.status.is_flagged() || number.is_doubtful);
        for (index, number) in flagged.enumerate() {
            let slip = (index < SLIPS_TRIED).then(|| body.find(&number.claim.slips(&self.units))).flatten();
            let Some(found) = slip.or_else(|| body.nearest(&number.intervals)) else { continue };
            let nearness = (slip.is_none(), found.distance);
            if number.nearness.is_none_or(|best| nearness < best) {
                number.nearness = Some(nearness);
                number.checked.nearest = Some(found.number);
                number.checked.nearest_execution_id.clone_from(&origin.execution_id);
                number.checked.nearest_where = Some(body.spot(found));
            }
        }
    }

    /// The numbers of `text`, and the message for the model.
    pub fn finish(mut self, text: &str) -> (Vec<CheckedNumber>, String) {
        // "Over 65" only describes the calculation, if the code compared with 65.
        self.numbers.retain(|number| !(number.is_setting && number.checked.status.is_flagged()));
        for Number { checked, .. } in self.numbers.iter_mut().filter(|number| !number.checked.status.is_flagged()) {
            (checked.nearest, checked.nearest_execution_id, checked.nearest_where) = (None, None, None);
        }
        let findings = self
            .numbers
            .iter()
            .map(|number| Finding { number: &number.checked, matches_by_chance: number.matches_by_chance });
        let message = repair::message(text, &findings.collect::<Vec<_>>());
        (self.numbers.into_iter().map(|number| number.checked).collect(), message)
    }
}

impl Number {
    /// Whether it is the best source so far, and so was taken.
    fn offer(&mut self, status: NumberStatus, origin: &Origin, body: &Body, found: Match) -> bool {
        let is_best = (status, found.distance) < (self.checked.status, self.distance);
        if is_best {
            self.distance = found.distance;
            let checked = &mut self.checked;
            (checked.status, checked.origin) = (status, origin.clone());
            (checked.spot, checked.position) = (Some(body.spot(found)), body.position(found));
        }
        is_best
    }
}
