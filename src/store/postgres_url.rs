//! From a `postgres://` URL to connection options, refusing the set-ups in which a statement could be given another
//! request's parameters.
//!
//! The driver prepares a statement in one round trip and runs it in the next. A pooler in transaction mode may send the
//! two to different server connections, and the second then runs whichever statement has that name there.

use std::{collections::HashSet, time::Duration};

use reqwest::Url;
use sqlx::{
    ConnectOptions, Connection, PgConnection, Row,
    postgres::{PgConnectOptions, PgSslMode},
};

const ROOT_CERTIFICATE_KEYS: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
const POOLER_CHECK_TIMEOUT: Duration = Duration::from_secs(10);
const POOLER_REMEDY: &str = "Use PgBouncer's session mode, or transaction mode with `max_prepared_statements` above 0 \
                             (PgBouncer 1.21 or later), or connect to PostgreSQL directly";

/// No error quotes the URL, which may hold a password.
pub(super) fn parse(text: &str) -> Result<PgConnectOptions, String> {
    let mut url: Url = text.parse().map_err(|error| format!("it is not a valid URL: {error}"))?;
    let mut pairs: Vec<(String, String)> = url.query_pairs().into_owned().collect();
    if pairs.iter().any(|(key, value)| key == "statement-cache-capacity" && value.parse() == Ok(0_usize)) {
        return Err(format!(
            "`statement-cache-capacity=0` is refused, because behind a connection pooler it lets one request's \
             parameters reach another's statement. Remove it. {POOLER_REMEDY}"
        ));
    }
    let is_root_certificate = |key: &str| ROOT_CERTIFICATE_KEYS.contains(&key);
    let root_certificate = pairs.iter().rfind(|(key, _)| is_root_certificate(key)).map(|(_, file)| file.clone());
    if root_certificate.as_deref() == Some("system") {
        // As in libpq: the system's authorities, which are always trusted, and `verify-full` unless a mode is given.
        pairs.retain(|(key, _)| !is_root_certificate(key));
        pairs.insert(0, ("sslmode".into(), "verify-full".into()));
        url.query_pairs_mut().clear().extend_pairs(pairs);
    }
    let options = PgConnectOptions::from_url(&url).map_err(|error| error.to_string())?;
    match (root_certificate.as_deref(), options.get_ssl_mode()) {
        (None | Some("system"), PgSslMode::VerifyCa | PgSslMode::VerifyFull) | (None, _) => {}
        (Some(file), PgSslMode::VerifyCa | PgSslMode::VerifyFull) => {
            // The driver's own error would not say which file it is about.
            std::fs::File::open(file).map_err(|error| format!("`sslrootcert` {file} cannot be read: {error}"))?;
        }
        (Some(_), _) => tracing::warn!(
            "DATABASE_URL has `sslrootcert`, but the server's certificate is not checked without `sslmode=verify-full`"
        ),
    }
    // PgBouncer refuses this start-up parameter by default. It only affects floats sent as text, and none are.
    Ok(options.extra_float_digits(None))
}

/// Fails if `options` lead to a pooler that shares server connections without keeping their statements apart. Any other
/// fault is left for the next connection to report.
pub(super) async fn check_pooler(options: &PgConnectOptions) -> Result<(), String> {
    let check = async {
        let (Ok(mut first), Ok(mut second)) = tokio::join!(options.connect(), options.connect()) else { return Ok(()) };
        let is_shared = shares_server_connections([&mut first, &mut second]).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the database was not checked for a pooler in transaction mode");
            false
        });
        let kept_apart = if is_shared { renames_statements(&mut first).await } else { Ok(true) };
        let _ = tokio::join!(first.close(), second.close());
        let cause = match kept_apart {
            Ok(true) => return Ok(()),
            Ok(false) => "does not keep each client's prepared statements apart".into(),
            Err(error) => format!("cannot run a prepared statement in a transaction ({error})"),
        };
        Err(format!("it leads to a connection pooler that shares server connections and {cause}. {POOLER_REMEDY}"))
    };
    tokio::time::timeout(POOLER_CHECK_TIMEOUT, check).await.unwrap_or_else(|_| {
        tracing::warn!("the database did not answer in time, so it was not checked for a pooler in transaction mode");
        Ok(())
    })
}

/// Without such a pooler, each connection has one server process of its own for good.
async fn shares_server_connections(connections: [&mut PgConnection; 2]) -> sqlx::Result<bool> {
    let mut processes = [HashSet::<i32>::new(), HashSet::new()];
    // In turns, each would keep one of two server connections that a pooler also hands out in turns.
    for which in [0, 0, 1, 1, 0, 1, 0] {
        // Not prepared, since that is what may be unsafe here.
        let row = sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(&mut *connections[which]).await?;
        processes[which].insert(row.try_get(0)?);
    }
    Ok(processes[0] == processes[1] || processes.iter().any(|seen| seen.len() > 1))
}

/// A pooler that tracks prepared statements gives them names of its own on the server.
async fn renames_statements(connection: &mut PgConnection) -> sqlx::Result<bool> {
    // A transaction stays on one server connection.
    let mut transaction = connection.begin().await?;
    let own_name = sqlx::query_scalar("SELECT name FROM pg_prepared_statements WHERE statement = current_query()");
    let name: Option<String> = own_name.fetch_optional(&mut *transaction).await?;
    let is_renamed = !name.is_some_and(|name| name.starts_with("sqlx_"));
    // Otherwise the statement would stay on the server connection, in the way of that pooler's next client.
    transaction.clear_cached_statements().await?;
    transaction.rollback().await?;
    Ok(is_renamed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_cache_of_zero_is_refused_however_it_is_written() {
        let with = |query: &str| parse(&format!("postgres://me:hunter2@db/records?{query}"));
        for query in ["statement-cache-capacity=0", "sslmode=require&statement%2Dcache-capacity=00"] {
            let error = with(query).unwrap_err();
            assert!(error.contains("another's statement") && !error.contains("hunter2"), "{error}");
        }
        assert!(with("statement-cache-capacity=10").is_ok());
    }

    #[test]
    fn the_systems_authorities_mean_full_verification_unless_a_mode_is_given() {
        let mode = |query: &str| parse(&format!("postgres://db/records?{query}")).unwrap().get_ssl_mode();
        assert!(matches!(mode("sslrootcert=system"), PgSslMode::VerifyFull));
        assert!(matches!(mode("sslmode=verify-ca&sslrootcert=system"), PgSslMode::VerifyCa));
    }
}
