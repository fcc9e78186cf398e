//! Which environments extend which, and what they take from each other.

use crate::{
    domain::{
        Code, Refusal,
        environment::{BASE, Environment, HintRule, normalise_name},
    },
    store::Store,
};

/// The stored form of a caller's `extends`. Every environment stands on `base`, so that is no parent.
pub fn parent_name(extends: Option<&str>) -> Result<Option<String>, Refusal> {
    let name = extends.map(normalise_name).transpose();
    let name = name.map_err(|refusal| Refusal::invalid(format!("`extends`: {}", refusal.detail)))?;
    Ok(name.filter(|name| name != BASE))
}

/// Nearest first. Changes that race can leave a circle or a missing parent, and the list ends there.
async fn ancestors(store: &Store, environment: &Environment) -> Result<Vec<Environment>, Refusal> {
    let mut found: Vec<Environment> = Vec::new();
    while let Some(name) = &found.last().unwrap_or(environment).extends {
        if *name == environment.name || found.iter().any(|ancestor| ancestor.name == *name) {
            break;
        }
        let Some(parent) = store.environment(name).await? else { break };
        found.push(parent.environment);
    }
    Ok(found)
}

/// Its own rules, then those of its ancestors as they are now.
pub async fn hints(store: &Store, environment: &Environment) -> Result<Vec<HintRule>, Refusal> {
    let inherited = ancestors(store, environment).await?.into_iter().flat_map(|ancestor| ancestor.hints);
    Ok(environment.hints.iter().cloned().chain(inherited).collect())
}

/// What its parent has now. Refuses a parent that does not exist, or that leads back to it.
pub async fn inherited_requirements(store: &Store, environment: &Environment) -> Result<Vec<String>, Refusal> {
    let Some(parent) = &environment.extends else { return Ok(Vec::new()) };
    let ancestors = ancestors(store, environment).await?;
    if ancestors.last().unwrap_or(environment).extends.as_ref() == Some(&environment.name) {
        let circle = [environment].into_iter().chain(&ancestors).chain([environment]);
        let names: Vec<_> = circle.map(|member| format!("`{}`", member.name)).collect();
        return Err(Refusal::invalid(format!("`extends` would make a circle: {}.", names.join(" extends "))));
    }
    ancestors.first().map(Environment::requirements).ok_or_else(|| {
        Refusal::invalid(format!("`extends`: there is no environment `{parent}`. GET /v1/environments lists them."))
    })
}

pub async fn require_no_children(store: &Store, name: &str) -> Result<(), Refusal> {
    let all = store.environments().await?.into_iter().map(|stored| stored.environment);
    let children = all.filter(|other| other.extends.as_deref() == Some(name));
    let names: Vec<_> = children.take(30).map(|child| format!("`{}`", child.name)).collect();
    if names.is_empty() {
        return Ok(());
    }
    Err(Code::Conflict.refuse(format!(
        "`{name}` is extended by {}. Delete those first, or change their `extends`.",
        names.join(", ")
    )))
}
