//! Asks debuginfod servers for debug files.

use std::collections::HashMap;
use std::env;
use std::io::{self, Read};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use memleak_report::units;
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{Certificate, TlsConfig};

use super::cache::Cache;
use super::{Warn, build_id_of};
use crate::symbols::debug_files::{DebugFile, hex};
use crate::sync::lock;

/// For an answer to begin, and for each pause in it.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// For a whole download.
const DEFAULT_MAX_TIME: Duration = Duration::from_secs(120);
const MAX_BYTES: u64 = 8 << 30;
/// For so long a server that failed is left alone, and a file that none had is not asked for.
const BACKOFF: Duration = Duration::from_secs(600);

pub struct Client {
    agent: Agent,
    cache: Cache,
    timeout: Duration,
    warn: Warn,
    /// Held throughout a search, so that two threads do not fetch one file.
    state: Mutex<State>,
}

struct State {
    servers: Vec<Server>,
    missing: HashMap<Vec<u8>, Instant>,
}

struct Server {
    url: String,
    /// Without the password that `url` may have.
    name: String,
    failed: Option<Instant>,
    /// The time that its refusals have taken. Many slow ones are as bad as no answer.
    wasted: Duration,
}

impl Client {
    pub fn from_environment(warn: Warn) -> Result<Self> {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // elfutils also takes its policies for signatures in this list.
        let urls = urls.split_whitespace().filter(|word| !word.starts_with("ima:"));
        let servers: Vec<_> = urls.map(Server::parse).collect::<Result<_>>()?;
        ensure!(
            !servers.is_empty(),
            "--debuginfod needs the servers' addresses in DEBUGINFOD_URLS; \
             sudo drops that variable unless you write `sudo DEBUGINFOD_URLS=... memleak`"
        );
        let timeout = duration("DEBUGINFOD_TIMEOUT")?.unwrap_or(DEFAULT_TIMEOUT);
        let max_time = duration("DEBUGINFOD_MAXTIME")?.unwrap_or(DEFAULT_MAX_TIME.max(timeout));
        let agent = Agent::config_builder()
            .user_agent(concat!("memleak/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(timeout))
            .timeout_connect(Some(timeout))
            .timeout_recv_response(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_global(Some(max_time))
            .tls_config(tls())
            .build()
            .new_agent();
        let state = Mutex::new(State { servers, missing: HashMap::new() });
        Ok(Self { agent, cache: Cache::from_environment(), timeout, warn, state })
    }

    pub fn find(&self, build_id: &[u8]) -> Option<DebugFile> {
        let State { servers, missing } = &mut *lock(&self.state);
        if let Some(found) = self.cache.find(build_id) {
            return Some(found);
        }
        missing.retain(|_, asked| asked.elapsed() < BACKOFF);
        if missing.contains_key(build_id) {
            return None;
        }
        let is_up = |server: &&mut Server| server.failed.is_none_or(|at| at.elapsed() >= BACKOFF);
        let found = servers.iter_mut().filter(is_up).find_map(|server| self.ask(server, build_id));
        missing.extend(found.is_none().then(|| (build_id.to_vec(), Instant::now())));
        found
    }

    fn ask(&self, server: &mut Server, build_id: &[u8]) -> Option<DebugFile> {
        let (began, id, name) = (Instant::now(), hex(build_id), &server.name);
        let failure = match self.download(&format!("{}/buildid/{id}/debuginfo", server.url)) {
            Ok(Some(file)) if build_id_of(file.as_file()).as_deref() == Some(build_id) => {
                return Some(self.cache.keep(file, build_id));
            }
            Ok(wrong) => {
                if wrong.is_some() {
                    (self.warn)(&format!(
                        "debuginfod server {name} sent a file that does not have the build id {id}; it is not used"
                    ));
                }
                server.wasted += began.elapsed();
                (server.wasted > 3 * self.timeout).then(|| anyhow!("it answers too slowly"))?
            }
            Err(error) => error,
        };
        (self.warn)(&format!("going on without debuginfod server {name}: {failure:#}"));
        (server.failed, server.wasted) = (Some(Instant::now()), Duration::ZERO);
        None
    }

    /// `None` if the server does not have the file.
    fn download(&self, url: &str) -> Result<Option<NamedTempFile>> {
        let response = match self.agent.get(url).call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            response => response.map_err(explain)?,
        };
        let mut file = self.cache.temp_file().context("cannot create a file to download into")?;
        let mut body = response.into_body().into_reader().take(MAX_BYTES);
        let length = io::copy(&mut body, &mut file).map_err(|error| explain(error.into()))?;
        ensure!(length < MAX_BYTES, "it sent more than {}", units::bytes(MAX_BYTES as f64));
        Ok(Some(file))
    }
}

impl Server {
    fn parse(url: &str) -> Result<Self> {
        let url = url.trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let name = url.rsplit_once('@').map_or(&*url, |(_, rest)| rest).to_owned();
        let is_http =
            |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
        ensure!(
            url.parse().is_ok_and(is_http),
            "{name} in DEBUGINFOD_URLS is not an http or https address; for local files use --debug-dir"
        );
        Ok(Self { url, name, failed: None, wasted: Duration::ZERO })
    }
}

fn explain(error: ureq::Error) -> anyhow::Error {
    match error {
        ureq::Error::Timeout(ureq::Timeout::Global) => {
            anyhow!("the download took too long; DEBUGINFOD_MAXTIME gives it more seconds")
        }
        ureq::Error::Timeout(_) => {
            anyhow!("it did not answer in time; DEBUGINFOD_TIMEOUT gives it more seconds")
        }
        ureq::Error::Io(error) => error.into(),
        error => error.into(),
    }
}

/// To elfutils 0 or less means no limit. Here every wait has one, so it means the default.
fn duration(variable: &str) -> Result<Option<Duration>> {
    let text = env::var(variable).unwrap_or_default();
    if text.is_empty() || text.parse().is_ok_and(|seconds: i64| seconds <= 0) {
        return Ok(None);
    }
    let duration = units::parse_positive_duration(&text);
    duration.map(Some).map_err(|why| anyhow!("{variable} is {text:?}: {why}"))
}

/// Trusts the host's certificates, since a company's server is often signed by the company.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but aws-lc is far harder to build"
)]
fn tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
        .build()
}
