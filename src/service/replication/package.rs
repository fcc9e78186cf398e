//! Reading and checking a replication package, as a zip or unpacked. A package is a stranger's file: nothing in it is
//! unpacked by name or run on the host.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, Read},
    ops::Range,
    path::Path,
};

use crate::{
    domain::{
        cell::CellInput,
        content::Content,
        hash::Sha256,
        ids::NotebookId,
        manifest::Manifest,
        part::{self, InputName},
        record::{self, Record},
    },
    engine::Spool,
    store::Input,
};

pub(super) const SUMS: &str = "SHA256SUMS";
// The folders that hold one folder for each id.
pub(super) const EXECUTIONS: &str = "executions";
pub(super) const ANSWERS: &str = "answers";

const MAX_BYTES: u64 = 16 << 30;
const MAX_DOCUMENT_BYTES: u64 = 256 << 20;

/// Every file of a package, hashed and spooled.
pub struct Package {
    files: BTreeMap<String, Content>,
    /// The entries that could not be read, and why.
    unreadable: BTreeMap<String, String>,
    /// The records of the cells that started, by their notebook and number.
    cells: BTreeMap<(NotebookId, u32), Record>,
}

impl Package {
    /// It blocks.
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut spool, mut unreadable) = (Spool::new(&std::env::temp_dir()), BTreeMap::new());
        let mut add = |name: String, reader: io::Result<Box<dyn Read + '_>>| {
            let copied = reader.and_then(|reader| copy(reader, &mut spool));
            spool.end_part(copied.is_ok().then(|| name.clone()));
            unreadable.extend(copied.err().map(|error| (name, error.to_string())));
        };
        if path.is_dir() {
            walk(path, "", &mut add)?;
        } else {
            let mut zip = zip::ZipArchive::new(io::BufReader::new(File::open(path)?))?;
            for index in 0..zip.len() {
                let name =
                    zip.name_for_index(index).and_then(|name| name.ok()).map_or(format!("entry {index}"), String::from);
                if !name.ends_with('/') {
                    add(name, zip.by_index(index).map(|entry| Box::new(entry) as _).map_err(Into::into));
                }
            }
        }
        let files = spool.finish().into_iter().map(|content| (content.part.name.clone(), content)).collect();
        let package = Self { files, unreadable, cells: BTreeMap::new() };
        let cells = package.ids().into_iter().filter_map(|id| package.record(id)).filter_map(|record| {
            let cell = record.notebook.as_ref().filter(|cell| cell.state.is_some() && !cell.is_aside)?;
            Some(((cell.id.clone(), cell.cell), record.clone()))
        });
        Ok(Self { cells: cells.collect(), ..package })
    }

    /// A notebook's cells that started, in order.
    pub(super) fn cells(&self, notebook: &NotebookId, numbers: Range<u32>) -> impl DoubleEndedIterator<Item = &Record> {
        let (start, end) = ((notebook.clone(), numbers.start), (notebook.clone(), numbers.end.max(numbers.start)));
        self.cells.range(start..end).map(|(_, record)| record)
    }

    pub(super) fn text(&self, name: &str) -> Option<String> {
        let content = self.files.get(name).filter(|content| content.part.bytes <= MAX_DOCUMENT_BYTES)?;
        Some(String::from_utf8_lossy(&content.whole().ok()?).into_owned())
    }

    pub(super) fn hash_of(&self, name: &str) -> Option<Sha256> {
        self.files.get(name).map(|content| content.part.sha256)
    }

    pub(super) fn folders(&self, within: &str) -> BTreeSet<&str> {
        let below = self.files.keys().filter_map(|name| name.strip_prefix(within)?.strip_prefix('/'));
        below.filter_map(|name| Some(name.split_once('/')?.0)).collect()
    }

    fn ids(&self) -> BTreeSet<&str> {
        self.folders(EXECUTIONS)
    }

    fn record(&self, id: &str) -> Option<Record> {
        serde_json::from_str(&self.text(&format!("executions/{id}/record.json"))?)
            .ok()
            .filter(|record: &Record| *record.id == *id)
    }

    /// The readable records, oldest first.
    pub fn records(&self) -> Vec<Record> {
        let mut records: Vec<_> = self.ids().into_iter().filter_map(|id| self.record(id)).collect();
        records.sort_by_key(|record| record.created_at);
        records
    }

    fn job(&self, id: &str) -> serde_json::Value {
        serde_json::from_str(&self.text(&format!("executions/{id}/job.json")).unwrap_or_default()).unwrap_or_default()
    }

    /// An execution's `inputs` or `outputs`, under their names in the manifest: the files in its own folder, and those
    /// that its job shares with another execution. The manifest's hashes vouch for both.
    fn parts(&self, id: &str, folder: &str) -> Vec<Content> {
        let (job, prefix) = (self.job(id), format!("executions/{id}/{folder}/"));
        let own =
            self.files.range(prefix.clone()..).map_while(|(path, file)| Some((path.strip_prefix(&prefix)?, file)));
        let shared = job["same_as"].as_object().into_iter().flatten().filter_map(|(name, path)| {
            Some((name.strip_prefix(folder)?.strip_prefix('/')?, self.files.get(path.as_str()?)?))
        });
        let by_name: BTreeMap<_, _> = shared.chain(own).collect();
        by_name.into_iter().map(|(name, file)| file.renamed(name)).collect()
    }

    pub(super) fn inputs(&self, id: &str, folder: &str) -> Vec<Input> {
        self.parts(id, folder).into_iter().map(Input::from).collect()
    }

    /// Everything that is wrong with the package, each line naming a file.
    pub fn problems(&self) -> Vec<String> {
        let mut problems: Vec<_> =
            self.unreadable.iter().map(|(name, why)| format!("{name}: unreadable ({why})")).collect();
        let Some(sums) = self.text(SUMS) else { return [problems, vec![format!("{SUMS}: missing")]].concat() };
        let mut listed = BTreeSet::from([SUMS]);
        for (number, line) in sums.split_inclusive('\n').enumerate() {
            let Some((hash, name)) = line.strip_suffix('\n').and_then(|line| line.split_once("  ")) else {
                problems.push(format!("{SUMS}: line {} is malformed", number + 1));
                continue;
            };
            listed.insert(name);
            match self.files.get(name) {
                Some(content) if content.part.sha256.to_string() != hash => {
                    problems.push(format!("{name}: does not match {SUMS}"))
                }
                None if !self.unreadable.contains_key(name) => {
                    problems.push(format!("{name}: listed in {SUMS}, but missing"))
                }
                _ => {}
            }
        }
        problems.extend(
            self.files
                .keys()
                .filter(|name| !listed.contains(name.as_str()))
                .map(|name| format!("{name}: not listed in {SUMS}")),
        );
        problems.extend(self.ids().into_iter().flat_map(|id| self.execution_problems(id)));
        problems
    }

    /// Whoever changes a file can change `SHA256SUMS` to match, but not the three hashes that were quoted elsewhere.
    fn execution_problems(&self, id: &str) -> Vec<String> {
        let path = |name: &str| format!("executions/{id}/{name}");
        let Some(record) = self.record(id) else {
            return vec![format!("{}: not this execution's record", path("record.json"))];
        };
        let hash_of = |name: &str| self.hash_of(&path(name));
        let mut problems = Vec::new();
        if hash_of(part::CODE) != Some(record.hashes.code) || Sha256::of(&record.code) != record.hashes.code {
            problems.push(format!("{}: does not match the record's code hash", path(part::CODE)));
        }
        for (manifest, folder, recorded) in
            [(Manifest::Data, "inputs", record.hashes.data), (Manifest::Result, "outputs", record.hashes.result)]
        {
            let (name, parts) = (format!("{manifest}.manifest"), self.parts(id, folder));
            if hash_of(&name) != recorded {
                problems.push(format!("{}: does not match the record's {} hash", path(&name), manifest));
            }
            let (listed, actual) =
                (self.text(&path(&name)).unwrap_or_default(), manifest.text(parts.iter().map(|content| &content.part)));
            let [listed, actual] = [&listed, &actual].map(|text| text.lines().skip(1).collect::<BTreeSet<_>>());
            let odd: BTreeSet<_> =
                listed.symmetric_difference(&actual).map(|line| line.get(66..).unwrap_or(line)).collect();
            problems.extend(odd.iter().map(|part| format!("{}/{part}: does not match {name}", path(folder))));
        }
        // Only parts that match their hashes can say what the record should hold.
        if problems.is_empty() {
            let fields = record::contradicted_fields(&record, &self.parts(id, "inputs"), self.parts(id, "outputs"));
            let name = path("record.json");
            problems
                .extend(fields.iter().map(|field| format!("{name}: `{field}` does not match the inputs and outputs")));
            let job = self.job(id);
            let run = &job["run"];
            if run["seed"] != record.seed
                || run["return_var"].as_str() != record.return_var.as_deref()
                || job["rerun"] != record.has_answer()
            {
                problems.push(format!("{}: does not describe the job in {name}", path("job.json")));
            }
            problems.extend(self.broken_links(&record).into_iter().map(|problem| format!("{name}: {problem}")));
        }
        problems
    }

    /// Where the hashes that a cell is chained to are not those of the package's earlier cells.
    fn broken_links(&self, record: &Record) -> Vec<String> {
        let inputs = self.parts(&record.id, "inputs");
        let hashed = inputs.iter().find(|input| input.part.is(|name| *name == InputName::Cell));
        let hashed = hashed.and_then(|input| serde_json::from_slice::<CellInput>(&input.whole().ok()?).ok());
        let Some((cell, hashed)) = record.notebook.as_ref().zip(hashed) else { return Vec::new() };
        let broken = hashed.previous.iter().filter_map(|link| match self.cells.get(&(cell.id.clone(), link.cell)) {
            Some(earlier) if earlier.closing(Default::default()).link == *link => None,
            Some(_) => Some(format!("it is chained to other hashes than cell {} has", link.cell)),
            None if link.cell < cell.first_cell => None,
            None => Some(format!("it builds on cell {}, which is missing", link.cell)),
        });
        let is_fresh = |record: &Record| record.notebook.as_ref().is_some_and(|cell| cell.first_cell == cell.cell);
        let first = self.cells(&cell.id, 0..cell.cell).rfind(|earlier| is_fresh(earlier));
        let starts_there =
            first.and_then(|first| first.notebook.as_ref()).is_some_and(|first| first.cell == cell.first_cell);
        let wrong_start = (!hashed.fresh && !starts_there).then(|| {
            format!("it builds on cell {}, which is missing or did not start its interpreter", cell.first_cell)
        });
        let is_doubled =
            !cell.is_aside && self.cells.get(&(cell.id.clone(), cell.cell)).is_some_and(|own| own.id != record.id);
        let doubled = is_doubled.then(|| format!("another execution is cell {} of the same notebook", cell.cell));
        broken.chain(wrong_start).chain(doubled).collect()
    }
}

fn copy(mut reader: impl Read, spool: &mut Spool) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let count @ 1.. = reader.read(&mut buffer)? {
        if spool.total_bytes() > MAX_BYTES {
            return Err(io::Error::other("the package unpacks to more than 16 GiB"));
        }
        spool.write(&buffer[..count])?;
    }
    Ok(())
}

fn walk(folder: &Path, prefix: &str, add: &mut impl FnMut(String, io::Result<Box<dyn Read + '_>>)) -> io::Result<()> {
    for entry in folder.read_dir()? {
        let entry = entry?;
        let (name, kind) = (format!("{prefix}{}", entry.file_name().to_string_lossy()), entry.file_type()?);
        match () {
            // Such as the virtual environment that the package's README suggests.
            () if kind.is_dir() && name.starts_with('.') => {}
            () if kind.is_dir() => walk(&entry.path(), &format!("{name}/"), add)?,
            () if kind.is_file() => add(name, File::open(entry.path()).map(|file| Box::new(file) as _)),
            () => add(name, Err(io::Error::other("not a regular file"))),
        }
    }
    Ok(())
}
