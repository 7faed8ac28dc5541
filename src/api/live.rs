//! What the `live` feature adds to the builder and the profiler.

use std::net::SocketAddr;
use std::sync::Arc;

use super::sources::Sources;
use super::{Builder, Profiler};
use crate::base::warn;
use crate::export::live::{
    Access, Backend, Control, HttpService, Listener, Switches, Token, Web, WebSink,
};
use crate::export::{Dumps, Ranks, Sink};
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

/// What a profiler serves over HTTP.
pub(super) struct Live {
    web: Arc<Web>,
    listen_address: Option<SocketAddr>,
    page_address: Option<String>,
}

/// Settings of the `live` feature.
impl Builder {
    /// Serves `/metrics` and the live page at this address, on a thread of its own, until `finish`.
    ///
    /// A bare port, such as `9464`, is on loopback. `0.0.0.0:9464` is open to other machines.
    /// With `9464+{local_rank}`, each rank of a host gets a port of its own, and with `0` any free one.
    ///
    /// Anyone who can connect reads `/metrics`. If there is a [token](Self::token), all else needs
    /// it. Otherwise loopback reads all but the [details](Self::detail). For those, the process makes
    /// a token, and prints an [address](Profiler::page_address) that logs a browser in.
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

    /// Sets the token that the listener asks for on every route but `/metrics`, from loopback too.
    /// A program sends it in `Authorization: Bearer`, and a browser logs in with it. `POST /control`
    /// works only if this is set. It appears in no output.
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
        self.live()?.listen_address
    }

    /// The address of the listener's page, to open in a browser.
    ///
    /// If the process has made its own token, this address has it and logs the browser in, so give it
    /// only to those who may see the details. It never has a token that [you set](Builder::token).
    pub fn page_address(&self) -> Option<&str> {
        self.live()?.page_address.as_deref()
    }

    /// The listener's routes as a `tower::Service`, to put on your own router under any prefix. It
    /// opens no port, and its work is done on a thread of the profiler's, which the first call starts.
    ///
    /// **Whoever reaches it reads everything, details included, so put it behind your own
    /// authentication.** Only `POST /control` asks for the [token](Builder::token).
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
        match self.live() {
            Some(live) => live.web.service(),
            None => HttpService::unavailable("this profiler is `Profiler::disabled()`"),
        }
    }

    fn live(&self) -> Option<&Live> {
        self.sources()?.live.get()
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    builder.live.address = super::env::read(LISTEN)?.map(|address| (LISTEN, address));
    // It is not read as the other variables are, since the error for bad UTF-8 would quote it.
    let token = std::env::var_os(TOKEN).unwrap_or_default().to_string_lossy().trim().to_owned();
    Ok(if token.is_empty() { builder } else { builder.token_from(TOKEN, token) })
}

/// Makes the output for HTTP, and starts the listener if one was asked for.
pub(super) fn start(
    Settings { address, token }: Settings,
    ranks: Ranks,
    sources: &Arc<Sources>,
) -> Result<Box<dyn Sink>, Error> {
    let has_details = !sources.recorder.schema.details.is_empty();
    let bind = |(setting, address): &(&str, String)| {
        let access = Access::new(token.clone(), has_details)
            .map_err(|error| Error::io(format!("{setting}: cannot make a token"), error))?;
        Listener::bind(setting, address, ranks, access)
    };
    let listener = address.as_ref().map(bind).transpose()?;
    let listen_address = listener.as_ref().map(|listener| listener.address);
    let page_address =
        listener.as_ref().map(|listener| listener.access.page_address(listener.address));
    let has_made_a_token =
        listener.as_ref().is_some_and(|listener| listener.access.has_made_a_token());

    let backend = Backend {
        snapshots: sources.snapshots(),
        dumps: sources.dumps(),
        dumps_without_details: dumps_without_details(sources),
        control: control(sources),
        token,
    };
    let web = Arc::new(Web::new(backend, listener)?);
    // Whoever set the variable has no other way to learn a port that was left to chance.
    if let (Some((LISTEN, _)), Some(address)) = (&address, listen_address) {
        warn(format_args!("listening on http://{address}"));
    }
    if has_made_a_token && let Some(page) = &page_address {
        warn(format_args!("to see the page with its details, open {page}"));
    }
    sources.live.get_or_init(|| Live { web: web.clone(), listen_address, page_address });
    Ok(Box::new(WebSink(web)))
}

fn dumps_without_details(sources: &Arc<Sources>) -> Dumps {
    let sources = Arc::downgrade(sources);
    Arc::new(move || {
        let sources = sources.upgrade()?;
        sources.dump_without(sources.recorder.schema.details.clone())
    })
}

fn control(sources: &Arc<Sources>) -> Control {
    let sources = Arc::downgrade(sources);
    Arc::new(move |Switches { enabled, filter, kernels, .. }| {
        let Some(sources) = sources.upgrade() else { return Ok(Switches::default()) };
        // All that can fail comes before any other change.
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
            filter: Some(sources.tracker.filter.directives()),
            kernels,
            warning: filter.and_then(|directives| sources.tracker.doubt_filter(&directives)),
        })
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
