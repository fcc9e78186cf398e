//! The message that tells a model which of its numbers to correct.

use super::report::{CheckedNumber, NumberStatus};

const OPENING: &str = "Some numbers in your answer were not computed from the data:";
const ADVICE: &str = "Write the answer again. Copy each number from an output, or run code that computes it from the \
                      rows, or leave it out. Do no arithmetic in your head, and do not type the number into the code. \
                      A nearest value may be that of something else.";
const MAX_LISTED: usize = 30;
/// How many characters are quoted on each side of a number.
const QUOTED: usize = 24;

pub struct Finding<'a> {
    pub number: &'a CheckedNumber,
    pub matches_by_chance: bool,
}

pub fn without_repair(question: &str) -> &str {
    question.split(OPENING).next().unwrap_or(question)
}

pub fn message(answer: &str, findings: &[Finding<'_>]) -> String {
    let flagged: Vec<_> = findings.iter().filter(|finding| finding.number.status.is_flagged()).collect();
    let mut lines = Vec::new();
    if flagged.is_empty() {
        lines.push("Every number in your answer has a source.".into());
    } else {
        let answer: Vec<_> = answer.chars().collect();
        lines.push(OPENING.into());
        lines.extend(flagged.iter().take(MAX_LISTED).map(|finding| format!("- {}", line(&answer, finding))));
        lines.extend((flagged.len() > MAX_LISTED).then(|| format!("- And {} more.", flagged.len() - MAX_LISTED)));
        lines.push(ADVICE.into());
    }
    let earlier = findings.iter().filter(|finding| finding.number.status == NumberStatus::Earlier);
    let earlier: Vec<_> = earlier.take(MAX_LISTED).map(|finding| &*finding.number.text).collect();
    if !earlier.is_empty() {
        lines.push(format!("Only an earlier turn gave {}. Do not present that as the latest.", earlier.join("; ")));
    }
    lines.join("\n")
}

fn line(answer: &[char], &Finding { number, matches_by_chance }: &Finding<'_>) -> String {
    let around = &answer[number.start.saturating_sub(QUOTED)..answer.len().min(number.end + QUOTED)];
    let quote = String::from_iter(around).split_whitespace().collect::<Vec<_>>().join(" ");
    let why = match number.status {
        NumberStatus::Typed => "was typed into the code, which only gave it back",
        _ if matches_by_chance => {
            "is only among so many values that it may match by chance; if it is right, print it by itself"
        }
        _ => "is in no output and no row",
    };
    let nearest = number.nearest.zip(number.nearest_where.as_ref());
    let nearest = nearest.map(|(value, spot)| format!(" The nearest computed value is {} ({spot}).", written(value)));
    format!("{}, in \"…{quote}…\", {why}.{}", number.text, nearest.unwrap_or_default())
}

fn written(value: f64) -> String {
    if value == 0.0 || (1e-5..1e16).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}
