//! Checks tools' declarations, and the arguments that a job calls them with.

use std::collections::{HashMap, HashSet};

use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use serde_json::{Value, value::RawValue};

use super::{
    Code, Refusal, json,
    limits::{self, KIB},
    shorten::{clip, list},
    tool::Tool,
};

const MAX_TOOLS: usize = 128;
const MAX_BYTES: u64 = 256 * KIB;
const MAX_NAME_BYTES: usize = 64;
/// A recursive schema with alternatives takes a time that is exponential in this.
const MAX_DEPTH: usize = 20;

pub struct ToolSchemas {
    schemas: Schemas,
    by_name: HashMap<String, Option<SchemaIndex>>,
}

impl ToolSchemas {
    pub fn of(tools: &[Tool]) -> Result<Self, Refusal> {
        if tools.len() > MAX_TOOLS || json::to_string(tools).len() as u64 > MAX_BYTES {
            let limit = limits::size(MAX_BYTES);
            return Err(Code::TooLarge.refuse(format!("`tools` holds at most {MAX_TOOLS} tools, in {limit}.")));
        }
        let mut compiler = Compiler::new();
        // It has no scheme, where the default would let a `$ref` read the service's files.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let mut found = Self { schemas: Schemas::new(), by_name: HashMap::new() };
        for Tool { name, parameters, .. } in tools {
            let invalid = |why: &str| Refusal::invalid(format!("`tools`: {:?} {why}.", clip(name, 100)));
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
                return Err(invalid("must be 1 to 64 letters from a to z, digits, `_`, `-` or `.`"));
            }
            let schema = parameters.as_deref().map(|schema| compile(&mut compiler, &mut found.schemas, name, schema));
            let schema = schema.transpose().map_err(|why| {
                invalid(&format!("has `parameters` that are no usable JSON Schema: {}", clip(&why, 600)))
            })?;
            if found.by_name.insert(name.clone(), schema).is_some() {
                return Err(invalid("is declared twice"));
            }
        }
        Ok(found)
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// The error is for the job, and says what is wrong with its arguments.
    pub fn check(&self, name: &str, arguments: &RawValue) -> Result<(), String> {
        let schema = self.by_name.get(name).copied().flatten();
        require_plain(arguments, MAX_DEPTH)?;
        let arguments: Value = serde_json::from_str(arguments.get()).map_err(|error| error.to_string())?;
        let Some(error) = schema.and_then(|schema| self.schemas.validate(&arguments, schema).err()) else {
            return Ok(());
        };
        let mut faults = Vec::new();
        describe(&error, &mut faults);
        Err(format!("the arguments do not fit the tool's schema: {}", list(faults, 1000)))
    }
}

fn compile(compiler: &mut Compiler, into: &mut Schemas, name: &str, schema: &RawValue) -> Result<SchemaIndex, String> {
    let schema: Value = serde_json::from_str(schema.get()).map_err(|error| error.to_string())?;
    if !schema.is_object() {
        return Err("they must be an object".into());
    }
    let address = format!("tool://parameters/{name}.json");
    let on_one_line = |error: CompileError| format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" ");
    compiler.add_resource(&address, schema).map_err(on_one_line)?;
    compiler.compile(&address, into).map_err(on_one_line)
}

/// With a key given twice, the application's parser could read another value than the one that was checked.
fn require_plain(value: &RawValue, depth: usize) -> Result<(), String> {
    let text = value.get();
    if !text.starts_with(['{', '[']) {
        return Ok(());
    }
    let depth = depth.checked_sub(1).ok_or(format!("the arguments are nested more than {MAX_DEPTH} levels deep"))?;
    let mut keys = HashSet::new();
    for (index, item) in json::items(text.as_bytes()).enumerate() {
        let is_key = text.starts_with('{') && index % 2 == 0;
        if is_key && !keys.insert(serde_json::from_str::<String>(item.get()).ok()) {
            return Err(format!("the arguments have the key {} twice", clip(item.get(), 100)));
        }
        require_plain(item, depth)?;
    }
    Ok(())
}

/// In order, since the library's order varies and the text is hashed.
fn describe(error: &ValidationError<'_, '_>, faults: &mut Vec<String>) {
    if error.causes.is_empty() {
        let place = error.instance_location.to_string();
        let place = place.strip_prefix('/').map_or(String::new(), |path| format!("`{path}`: "));
        let fault = clip(&format!("{place}{}", error.kind), 300);
        if let Err(at) = faults.binary_search(&fault) {
            faults.insert(at, fault);
            faults.truncate(20);
        }
    }
    error.causes.iter().for_each(|cause| describe(cause, faults));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schemas(parameters: &str) -> Result<ToolSchemas, Refusal> {
        ToolSchemas::of(
            &serde_json::from_str::<Vec<Tool>>(&format!(r#"[{{"name":"t","parameters":{parameters}}}]"#)).unwrap(),
        )
    }

    fn check(parameters: &str, arguments: &str) -> Result<(), String> {
        schemas(parameters).unwrap().check("t", serde_json::from_str(arguments).unwrap())
    }

    #[test]
    fn arguments_are_held_to_the_schema_and_each_fault_is_named() {
        let schema = r##"{"properties": {"id": {"$ref": "#/$defs/id"}}, "required": ["unit"],
            "$defs": {"id": {"type": "integer", "minimum": 1}}}"##;
        assert_eq!(check(schema, r#"{"id": 123456789012345678901234567890, "unit": "kg"}"#), Ok(()));
        let fault = check(schema, r#"{"id": "7"}"#).unwrap_err();
        assert!(fault.contains("`id`: want integer") && fault.contains("unit"), "{fault}");
    }

    #[test]
    fn a_key_that_is_given_twice_is_refused_however_it_is_spelled() {
        let fault = check("{}", r#"{"a": [{"id": 1, "\u0069d": 2}]}"#).unwrap_err();
        assert!(fault.contains("twice"), "{fault}");
        assert_eq!(check("{}", r#"{"a": "a", "b": ["a", "a", "a"], "c": {"a": 1}}"#), Ok(()));
    }

    #[test]
    fn a_schema_reaches_no_file_and_no_address() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        for address in [format!("file://{}", file.path().display()), "http://127.0.0.1:1/schema".into()] {
            assert!(schemas(&format!(r#"{{"$ref": "{address}"}}"#)).is_err(), "{address}");
        }
        assert!(schemas(r#"{"$schema": "http://json-schema.org/draft-07/schema#"}"#).is_ok());
        assert!(schemas(r#"{"type": "strnig"}"#).is_err());
    }
}
