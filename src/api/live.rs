//! What the `live` feature adds to the builder and the profiler.

use std::net::SocketAddr;
use std::sync::Arc;

use super::sources::Sources;
use super::{Builder, Profiler};
use crate::base::warn;
use crate::export::live::{Control, Listener, Switches, Token};
use crate::layer::parse_targets;
use crate::snapshot::Error;

const LISTEN: &str = "TRACING_GPU_LISTEN";
const TOKEN: &str = "TRACING_GPU_TOKEN";

#[derive(Default)]
pub(super) struct Settings {
    /// The setting that gave the address, and the address.
    address: Option<(&'static str, String)>,
    token: Option<Token>,
}

impl Settings {
    pub(super) fn is_listening(&self) -> bool {
        self.address.is_some()
    }
}

/// Settings of the `live` feature.
impl Builder {
    /// Serves `/metrics` and the live page at this address, on a thread of its own, until `finish`.
    ///
    /// A bare port, such as `9464`, is on loopback. `0.0.0.0:9464` is open to other machines.
    /// With `9464+{rank}`, each rank of a host gets a port of its own, and with `0` any free one.
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().listen("0").init()?;
    /// println!("open http://{}", profiler.listen_address().unwrap());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.live.address = Some(("listen", address.to_string()));
        self
    }

    /// Sets the bearer token that `POST /control` needs, and that lets other machines read more
    /// than `/metrics`. It appears in no output.
    pub fn token(self, token: impl Into<String>) -> Self {
        self.token_from("token", token.into())
    }

    fn token_from(mut self, setting: &str, token: String) -> Self {
        match Token::new(token) {
            Ok(token) => self.live.token = Some(token),
            Err(problem) => return self.refuse(setting, problem),
        }
        self
    }
}

impl Profiler {
    /// The address that the listener got, if [one was asked for](Builder::listen).
    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.sources()?.listen_address.get().copied()
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    builder.live.address = super::env::read(LISTEN)?.map(|address| (LISTEN, address));
    // It is not read as the other variables are, since the error for bad UTF-8 would quote it.
    let token = std::env::var_os(TOKEN).unwrap_or_default().to_string_lossy().trim().to_owned();
    Ok(if token.is_empty() { builder } else { builder.token_from(TOKEN, token) })
}

/// Takes the port, if there is one to listen on.
pub(super) fn bind(
    Settings { address, token }: Settings,
    rank: Option<u32>,
    sources: &Arc<Sources>,
) -> Result<Option<Listener>, Error> {
    let Some((setting, address)) = address else { return Ok(None) };
    let listener =
        Listener::bind((setting, &address), rank, token, control(sources), sources.dumps())?;
    sources.listen_address.get_or_init(|| listener.address);
    // Whoever set the variable has no other way to learn a port that was left to chance.
    if setting == LISTEN {
        warn(format_args!("listening on http://{}", listener.address));
    }
    Ok(Some(listener))
}

fn control(sources: &Arc<Sources>) -> Control {
    let sources = Arc::downgrade(sources);
    Box::new(move |Switches { enabled, filter, kernels }| {
        let Some(sources) = sources.upgrade() else { return Ok(Switches::default()) };
        // All that can fail comes before any other change.
        let check = |directives: &String| parse_targets(directives).map(drop);
        filter.iter().try_for_each(check).map_err(|problem| Error::config("filter", problem))?;
        let kernels = switch_kernels(&sources, kernels)?;
        filter.into_iter().try_for_each(|directives| sources.set_filter("filter", &directives))?;
        enabled.into_iter().for_each(|enabled| sources.set_enabled(enabled));
        let filter = sources.tracker.filter.directives();
        Ok(Switches { enabled: Some(sources.recorder.is_enabled()), filter: Some(filter), kernels })
    })
}

/// Returns whether kernel timing is on afterwards, if this build has it.
#[cfg(feature = "kernels")]
fn switch_kernels(sources: &Sources, wanted: Option<bool>) -> Result<Option<bool>, Error> {
    wanted.into_iter().try_for_each(|on| sources.set_kernels(on))?;
    Ok(Some(sources.recorder.kernels.is_on()))
}

#[cfg(not(feature = "kernels"))]
fn switch_kernels(_: &Sources, wanted: Option<bool>) -> Result<Option<bool>, Error> {
    match wanted {
        Some(true) => Err(Error::config("kernels", "this build lacks the `kernels` feature")),
        _ => Ok(None),
    }
}
