//! `tallybox build-context`: what `docker build` needs to make an environment's image, for a backend that builds none.

use std::{
    fs,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::database::existing_database;
use crate::{
    app,
    config::Config,
    domain::environment::{self, BASE, Environment, SCIENCE},
    sandbox::recipes,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// `science`, `base`, or an environment in the database
    environment: String,
    /// The folder to write, or `-` for a tar file on standard output
    folder: PathBuf,
    /// A further requirement, such as `polars>=1`. It can be repeated
    #[arg(long, value_name = "REQUIREMENT")]
    add: Vec<String>,
}

pub async fn build_context(config: &Config, Arguments { environment, folder, add }: Arguments) -> Result<()> {
    let name = environment::normalise_name(&environment)?;
    let wanted = Environment::new(&name, String::new(), requirements(config, &name).await?);
    environment::requirement_names("--add", &add)?;
    let files = config.build()?.context(config.base_image(), &wanted.packages_after(&add, &[])?);
    if folder == Path::new("-") {
        ensure!(!io::stdout().is_terminal(), "pipe the tar file into `docker build -`, or give a folder");
        let mut archive = tar::Builder::new(io::stdout().lock());
        for (name, content) in files {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, content.as_bytes())?;
        }
        return Ok(archive.finish()?);
    }
    let is_free = fs::read_dir(&folder).map_or(true, |mut entries| entries.next().is_none());
    ensure!(is_free, "{} is not empty; give a new folder", folder.display());
    for (name, content) in files {
        let written = fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(name), content));
        written.with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    let folder = folder.display();
    println!(
        "Build and push it:\n\n  docker build -t REGISTRY/tallybox-{name}:TAG {folder}\n  docker push REGISTRY/tallybox-{name}:TAG"
    );
    Ok(())
}

/// What the environment is waiting to be built with, or else the exact versions that it has.
async fn requirements(config: &Config, name: &str) -> Result<Vec<String>> {
    match name {
        BASE => return Ok(Vec::new()),
        SCIENCE => return Ok(recipes::science_requirements()),
        _ => {}
    }
    let store = app::open_store(&existing_database(config)?).await?;
    let stored = store.environment(name).await;
    store.close().await;
    let environment =
        stored?.with_context(|| format!("there is no environment `{name}`; create it first"))?.environment;
    Ok(match (&environment.attempted, environment.revisions.last()) {
        (None, Some(revision)) => revision.inventory.pins_over(&Default::default()),
        _ => environment.attempted_requirements(),
    })
}
