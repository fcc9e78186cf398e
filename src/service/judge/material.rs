//! What the judge is shown: titled sections of text, cut into the pieces that its calls take.

use futures_util::TryStreamExt;

use crate::{
    domain::{
        code_use::CodeUse,
        content::Content,
        limits::size,
        mask::Masker,
        part::{self, InputName, Part},
        report::Report,
    },
    engine::JobSpec,
    service::inputs::reader,
    store::{Input, Store},
};

pub const MAX_PIECES: usize = 32;
/// So that no short word or number is only ever seen in halves.
const OVERLAP_BYTES: usize = 256;
const HEAD_BYTES: usize = 4096;

pub struct Material {
    text: String,
    piece_bytes: usize,
    /// Why the judge cannot be shown all of it.
    fault: Option<String>,
}

impl Material {
    pub fn new(piece_bytes: usize) -> Self {
        Self { text: String::new(), piece_bytes, fault: None }
    }

    pub fn add(&mut self, title: &str, text: &str) {
        if !text.is_empty() && self.has_room_for(text.len() as u64) {
            self.text.extend(["=== ", title, " ===\n", text, "\n"]);
        }
    }

    fn has_room_for(&mut self, bytes: u64) -> bool {
        let most = (MAX_PIECES * self.piece_bytes) as u64;
        if self.text.len() as u64 + bytes > most {
            self.fault.get_or_insert(format!("it is over the {} that can be reviewed", size(most)));
        }
        self.fault.is_none()
    }

    /// `inputs` are the job's, and `workspace` the files that its notebook has.
    pub async fn add_code(
        &mut self,
        store: &Store,
        spec: &JobSpec,
        inputs: &[Input],
        mut workspace: Vec<Input>,
        script: Option<&str>,
    ) {
        let masker = spec.masker();
        self.add("code", &masker.text(&spec.code));
        let mut words = CodeUse::of(&self.text, false);
        self.add("granted hosts", &Vec::from_iter(spec.hosts.iter().map(ToString::to_string)).join(", "));
        let is_source = |path: &str| path.ends_with(".py") || path.ends_with(".sh") || Some(path) == script;
        let is_given_code = |input: &&Input| match input.part.input_name() {
            Some(InputName::File(path)) => is_source(&path),
            role => matches!(role, Some(InputName::Call | InputName::CheckLibrary(_))),
        };
        let mut next = Vec::from_iter(inputs.iter().filter(is_given_code).cloned());
        workspace.retain(|file| file.part.file_path().is_some_and(is_source));
        // Each file that is added may name further ones.
        loop {
            let is_named = |path: &str| {
                let mut steps = path.rsplit_once('.').map_or(path, |(stem, _)| stem).split('/');
                Some(path) == script || self.text.contains(path) || steps.any(|step| words.mentions(step))
            };
            next.extend(workspace.extract_if(.., |file| file.part.file_path().is_some_and(is_named)));
            if next.is_empty() {
                return;
            }
            for input in next.drain(..) {
                self.add_input(store, input, &masker).await;
            }
            words = CodeUse::of(&self.text, false);
        }
    }

    async fn add_input(&mut self, store: &Store, input: Input, masker: &Masker) {
        if self.has_room_for(input.part.bytes) {
            match reader(store, vec![input.clone()])(&input.part).map_ok(Vec::from).try_concat().await {
                Ok(bytes) => self.add(&masker.text(&input.part.name), &masker.text(&String::from_utf8_lossy(&bytes))),
                Err(why) => self.fault = Some(why),
            }
        }
    }

    /// Everything in which the job had a say. Its secrets are masked already.
    pub fn add_output(&mut self, Report { outcome, parts, progress, traffic, .. }: &Report) {
        for content in parts.iter().filter(|content| content.part.name != part::OUTCOME) {
            if let Err(error) = self.add_part(content) {
                self.fault = Some(format!("it could not be read: {error}"));
            }
        }
        let error = [&outcome.class, &outcome.message, &outcome.traceback, &outcome.hint].into_iter().flatten();
        let error = error.filter(|_| !outcome.is_by_host);
        let cuts = outcome.left_out.iter().flat_map(|cut| [&cut.part, &cut.unit]);
        let names = outcome.cell.iter().flat_map(|trace| trace.changed.keys().chain(&trace.unsaved));
        for (title, lines) in [
            ("error", Vec::from_iter(error)),
            ("warnings", outcome.warnings.iter().chain(&traffic.warnings).chain(cuts).collect()),
            ("progress", progress.iter().filter_map(|progress| progress.message.as_ref()).collect()),
            ("hosts", traffic.contacted.iter().chain(&traffic.blocked).collect()),
            ("names of variables and files", names.collect()),
        ] {
            self.add(title, &Vec::from_iter(lines.into_iter().map(String::as_str)).join("\n"));
        }
    }

    fn add_part(&mut self, content: &Content) -> std::io::Result<()> {
        let (Part { name, bytes, .. }, head) = (&content.part, content.range(0, HEAD_BYTES)?);
        let media_type = part::media_type(name);
        let is_binary = !media_type.starts_with("text/") && (head.contains(&0) || media_type == "application/pdf");
        if *bytes == 0 {
            self.add("empty file", content.part.file_path().unwrap_or_default());
        } else if is_binary {
            self.add(name, &format!("({} of binary content)", size(*bytes)));
        } else if self.has_room_for(*bytes) {
            // Without its NULs, most UTF-16 can be read too.
            self.add(name, &String::from_utf8_lossy(&content.whole()?).replace('\0', ""));
        }
        Ok(())
    }

    /// There are none if there is nothing to review. The error says why not all can be.
    pub fn pieces(&self) -> Result<Vec<&str>, String> {
        let (mut pieces, mut rest) = (Vec::new(), self.text.as_str());
        while rest.len() > self.piece_bytes {
            let end = rest.floor_char_boundary(self.piece_bytes);
            pieces.push(&rest[..end]);
            rest = &rest[rest.floor_char_boundary(end - OVERLAP_BYTES)..];
        }
        pieces.extend(Some(rest).filter(|rest| !rest.is_empty()));
        match &self.fault {
            Some(fault) => Err(fault.clone()),
            None if pieces.len() > MAX_PIECES => Err(format!("it needs more than {MAX_PIECES} calls")),
            None => Ok(pieces),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_short_stretch_is_whole_in_some_piece_and_nothing_is_skipped() {
        let words = Vec::from_iter((0..2000).map(|number| format!("é{number}ü")));
        let mut material = Material::new(1024);
        material.add("stdout", &words.join(" "));
        let pieces = material.pieces().unwrap();
        assert!(pieces.len() > 10 && pieces.iter().all(|piece| piece.len() <= 1024));
        assert!(words.windows(10).all(|run| pieces.iter().any(|piece| piece.contains(&run.join(" ")))));
        material.add("stderr", &words.join(" "));
        assert!(material.pieces().is_err());
    }
}
