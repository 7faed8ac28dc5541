//! The methods that the `live` feature adds to the builder and the profiler, and the start-up of
//! the HTTP server that is behind them.

use std::net::SocketAddr;
use std::sync::Arc;

use super::builder::ListenerSettings;
use super::sources::Sources;
use super::{Builder, Profiler, variables};
use crate::base::warn;
use crate::export::live::{
    Access, Backend, Control, HttpOutput, HttpServer, HttpService, Listener, Switches, Token,
};
use crate::export::{DumpTimeline, Output, Ranks};
use crate::layer::parse_targets;
use crate::snapshot::Error;

const LISTEN: &str = "TRACING_GPU_LISTEN";
const TOKEN: &str = "TRACING_GPU_TOKEN";

/// Settings of the `live` feature.
impl Builder {
    /// Starts the *listener*, which serves `/metrics` and the live page at this address. It runs on
    /// a background thread until [`finish`](Profiler::finish).
    ///
    /// A bare port, such as `9464`, is on loopback. `0.0.0.0:9464` is open to other machines. With
    /// `9464+{local_rank}`, each rank of a host gets a port of its own. With `0`, the system picks
    /// a free port.
    ///
    /// Anyone who can connect may read `/metrics`. If you set a [token](Self::token), every other
    /// route needs it. If you set none, a client on loopback may read everything but the
    /// [details](Self::detail). If you have named any details, the process generates a token for
    /// them, and prints an [address](Profiler::page_address) that logs a browser in with it.
    ///
    /// Each connection carries one request, and may stay open for 30 s. Of more than 64
    /// connections, the oldest that has not sent its request is closed, or else the oldest of all.
    /// A request's head may have 16 KiB and 100 headers (or it gets status 431), and its body 16
    /// KiB (413). The client has 3 s to send the head, and 3 s more for the body (408). If the
    /// answers that wait to be read take over 64 MiB, the oldest are dropped. The limits of
    /// `HttpService` apply too.
    ///
    /// A client counts as on loopback if it connects from this machine and its `Host` is
    /// `localhost` or a loopback address, so that another site's page cannot read the report
    /// through a browser. A reverse proxy on the same host can make all its clients count as on
    /// loopback, so set a token behind one.
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().listen("0").init()?;
    /// println!("open {}", profiler.page_address().unwrap());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn listen(mut self, address: impl ToString) -> Self {
        self.live.address = Some(("listen", address.to_string()));
        self
    }

    /// Sets the token that the listener asks for on every route but `/metrics`, even from a client
    /// on this machine. A program sends the token in `Authorization: Bearer`, and a browser logs in
    /// with it. The token appears in no output.
    ///
    /// `POST /control` works only if a token is set.
    ///
    /// A browser that logs in gets a cookie that can only read, and that lasts until the browser
    /// closes or the token changes. The cookie is `HttpOnly` and `SameSite=Lax`, and `Secure` if a
    /// proxy sends `X-Forwarded-Proto: https`.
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
    /// Returns the address that the [listener](Builder::listen) is bound to, or `None` if there is
    /// no listener.
    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.http_server()?.listen_address
    }

    /// Returns the address of the listener's page, to open in a browser.
    ///
    /// If the process has generated its own token, the address contains that token and logs the
    /// browser in. So give the address only to people who may see the details. It never contains a
    /// token that [you set](Builder::token).
    pub fn page_address(&self) -> Option<&str> {
        self.http_server()?.page_address.as_deref()
    }

    /// Returns the listener's routes as a `tower::Service`, to put on your own router under any
    /// prefix. The service opens no port. Its answers are made on a background thread, which the
    /// first call of this method starts.
    ///
    /// **Whoever can reach the service reads everything, details included, so put it behind your
    /// own authentication.** Only `POST /control` asks for the [token](Builder::token).
    ///
    /// # Example: serve the page at `/profile`
    ///
    /// ```
    /// use axum::extract::Request;
    /// use axum::http::StatusCode;
    /// use axum::{Router, middleware};
    ///
    /// async fn admins_only(request: Request) -> Result<Request, StatusCode> {
    ///     # let is_admin = |_: &Request| false;
    ///     if is_admin(&request) { Ok(request) } else { Err(StatusCode::FORBIDDEN) }
    /// }
    ///
    /// // Slow calls need the timeline.
    /// let profiler = tracing_gpu::builder().timeline("on").init()?;
    /// let admin: Router = Router::new()
    ///     .nest_service("/profile", profiler.http_service())
    ///     .route_layer(middleware::map_request(admins_only));
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn http_service(&self) -> HttpService {
        match self.http_server() {
            Some(server) => server.service(),
            None => HttpService::unavailable("this profiler is `Profiler::disabled()`"),
        }
    }

    fn http_server(&self) -> Option<&Arc<HttpServer>> {
        self.sources()?.http_server.get()
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    builder.live.address = variables::read(LISTEN)?.map(|address| (LISTEN, address));
    // The token is not read with `variables::read`, whose error for bad UTF-8 would quote the
    // value.
    let token = std::env::var_os(TOKEN).unwrap_or_default().to_string_lossy().trim().to_owned();
    Ok(if token.is_empty() { builder } else { builder.token_from(TOKEN, token) })
}

/// Makes the HTTP server, and starts the listener if the settings have an address. The server is
/// made even with no listener, because the program may call `http_service` later.
pub(super) fn start(
    ListenerSettings { address, token }: ListenerSettings,
    ranks: Ranks,
    sources: &Arc<Sources>,
) -> Result<Box<dyn Output>, Error> {
    let has_details = !sources.recorder.schema.details.is_empty();
    let bind = |(setting, address): &(&str, String)| {
        let access = Access::new(token.clone(), has_details)
            .map_err(|error| Error::io(format!("{setting}: cannot make a token"), error))?;
        Listener::bind(setting, address, ranks, access)
    };
    let listener = address.as_ref().map(bind).transpose()?;

    let has_generated_a_token =
        listener.as_ref().is_some_and(|listener| listener.access.has_generated_a_token());

    let backend = Backend {
        take_snapshot: sources.snapshot_taker(),
        dump_timeline: sources.timeline_dumper(),
        dump_timeline_without_details: timeline_dumper_without_details(sources),
        control: control(sources),
        token,
    };
    let server = Arc::new(HttpServer::new(backend, listener)?);
    // A user who set the variable to port 0 has no other way to learn which port the system picked.
    if let (Some((LISTEN, _)), Some(address)) = (&address, server.listen_address) {
        warn(format_args!("listening on http://{address}"));
    }
    if has_generated_a_token && let Some(page) = &server.page_address {
        warn(format_args!("to see the page with its details, open {page}"));
    }
    sources.http_server.get_or_init(|| server.clone());
    Ok(Box::new(HttpOutput(server)))
}

fn timeline_dumper_without_details(sources: &Arc<Sources>) -> DumpTimeline {
    let sources = Arc::downgrade(sources);
    Arc::new(move || {
        let sources = sources.upgrade()?;
        sources.dump_timeline_without(sources.recorder.schema.details.clone())
    })
}

/// Returns the function that carries out `POST /control`. It does not keep the profiler alive.
fn control(sources: &Arc<Sources>) -> Control {
    let sources = Arc::downgrade(sources);
    Arc::new(move |Switches { enabled, filter, kernels, .. }| {
        let Some(sources) = sources.upgrade() else { return Ok(Switches::default()) };
        // A request must make all of its changes or none. So the filter is checked first, and
        // kernel timing, which can fail too, is the first thing to change.
        if let Some(directives) = &filter {
            parse_targets(directives).map_err(|problem| Error::config("filter", problem))?;
        }
        let kernels = switch_kernels(&sources, kernels)?;
        if let Some(directives) = &filter {
            sources.set_filter("filter", directives)?;
        }
        if let Some(enabled) = enabled {
            sources.set_enabled(enabled);
        }
        Ok(Switches {
            enabled: Some(sources.recorder.is_enabled()),
            filter: Some(sources.layer_state.filter.directives()),
            kernels,
            warning: filter.and_then(|directives| sources.layer_state.filter_warning(&directives)),
        })
    })
}

/// Turns kernel timing on or off if `wanted` says so, and returns whether it is on afterwards. A
/// build without the `kernels` feature returns `None`.
#[cfg(feature = "kernels")]
fn switch_kernels(sources: &Sources, wanted: Option<bool>) -> Result<Option<bool>, Error> {
    if let Some(on) = wanted {
        sources.set_kernels(on)?;
    }
    Ok(Some(sources.recorder.kernels.is_on()))
}

#[cfg(not(feature = "kernels"))]
fn switch_kernels(_: &Sources, wanted: Option<bool>) -> Result<Option<bool>, Error> {
    match wanted {
        Some(true) => Err(Error::config("kernels", "this build lacks the `kernels` feature")),
        _ => Ok(None),
    }
}
