//! Lists the guest's Python modules for `include!`, so that adding a file is enough to ship it.

use std::{env, fmt::Write, fs, io, path::Path};

const MODULES: &str = "guest";
/// Passed to Python as its program, so it is no module.
const BOOTSTRAP: &str = "bootstrap.py";

fn collect(folder: &Path, found: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, found)?;
        } else if path.extension().is_some_and(|extension| extension == "py") {
            found.extend(path.strip_prefix(MODULES).ok().map(|name| name.display().to_string()));
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={MODULES}");
    println!("cargo::rerun-if-changed=migrations");
    let mut names = Vec::new();
    collect(Path::new(MODULES), &mut names)?;
    names.retain(|name| name != BOOTSTRAP);
    names.sort();
    let mut list = String::from("&[\n");
    for name in names {
        writeln!(list, r#"("{name}", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/{MODULES}/{name}"))),"#)?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("guest_modules.rs"), list + "]")?)
}
