//! A profiled process that the browser tests drive. It is set up by the environment.
//!
//! It prints the address that it listens on and that of its page, or an empty line for each. Each line
//! of its input is then a JSON list of [`Step`]s, which it answers with `done`. At the end of the input
//! it writes its reports. With `TEST_PREFIX`, it serves the page under that prefix of its own router.

mod driver;

use std::error::Error;
use std::net::SocketAddr;

use serde::Deserialize;
use tracing::{Span, info_span};
use tracing_gpu::{Builder, MemoryKind, Profiler, Unit};

/// Times are in milliseconds, on the driver's clock.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Step {
    Pass(f64),
    Repeat(u32, Vec<Step>),
    Span(Fields, Vec<Step>),
    /// Enters a span that never exits.
    Open(Fields),
    /// Awaits a future that is polled for 10 µs, and then waits this long.
    Await(Fields, f64),
    /// Polls a future once, which never ends.
    Hang(Fields, Vec<Step>),
    /// Makes a child of the current span, and enters it on another thread once that has exited.
    Spawn(Fields, Vec<Step>),
    Fail,
    Allocate(u64),
    Launch(f64),
    Attach,
    Detach,
    Disable,
    Clear,
}

#[derive(Deserialize)]
struct Fields {
    name: String,
    phase: Option<String>,
    tokens: Option<u64>,
    /// For `TRACING_GPU_DETAILS=id`.
    id: Option<String>,
}

impl Fields {
    fn span(&self) -> Span {
        let Self { name, phase, tokens, id } = self;
        let (phase, id) = (phase.as_deref(), id.as_deref());
        info_span!("span", gpu.name = name.as_str(), phase, tokens, id)
    }
}

struct Puppet {
    profiler: Profiler,
    stream: driver::Stream,
}

fn nanos(ms: f64) -> u64 {
    (ms * 1e6).round() as u64
}

impl Puppet {
    /// Returns the spawned spans, each with its steps.
    fn run<'a>(&self, steps: &'a [Step]) -> Vec<(Span, &'a [Step])> {
        let mut spawned = Vec::new();
        for step in steps {
            match step {
                Step::Pass(ms) => driver::advance(nanos(*ms)),
                Step::Repeat(times, steps) => {
                    spawned.extend((0..*times).flat_map(|_| self.run(steps)));
                }
                Step::Span(fields, steps) => {
                    for (child, steps) in fields.span().in_scope(|| self.run(steps)) {
                        std::thread::scope(|scope| {
                            scope.spawn(move || child.in_scope(|| self.run(steps)));
                        });
                    }
                }
                Step::Open(fields) => std::mem::forget(fields.span().entered()),
                Step::Await(fields, ms) => {
                    let span = fields.span();
                    span.in_scope(|| driver::advance(10_000));
                    driver::advance(nanos(*ms) - 10_000);
                    // A future enters its span once more as it is dropped.
                    span.in_scope(|| {});
                }
                Step::Hang(fields, steps) => {
                    let span = fields.span();
                    span.in_scope(|| self.run(steps));
                    std::mem::forget(span);
                }
                Step::Spawn(fields, steps) => spawned.push((fields.span(), &steps[..])),
                Step::Fail => tracing::error!("it failed"),
                Step::Allocate(bytes) => {
                    drop(self.profiler.memory().hold(MemoryKind::Device, *bytes));
                }
                Step::Launch(ms) => self.stream.launch(nanos(*ms)),
                Step::Attach => self.profiler.attach(&self.stream).unwrap(),
                Step::Detach => self.profiler.detach(),
                Step::Disable => self.profiler.disable(),
                Step::Clear => self.profiler.clear(),
            }
        }
        spawned
    }
}

fn serve_under(prefix: &str, profiler: &Profiler) -> std::io::Result<SocketAddr> {
    let router = axum::Router::new().nest_service(prefix, profiler.http_service());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || runtime.block_on(axum::serve(listener, router).into_future()));
    Ok(address)
}

fn main() -> Result<(), Box<dyn Error>> {
    let builder = Builder::from_env()?.label("phase").quantity("tokens", Unit::Count);
    let guard = builder.clock(driver::now).init()?;
    let puppet = Puppet { profiler: Profiler::clone(&guard), stream: driver::Stream::create() };
    let address = match std::env::var("TEST_PREFIX") {
        Ok(prefix) => Some(serve_under(&prefix, &guard)?),
        Err(_) => guard.listen_address(),
    };
    println!("{}", address.map(|address| address.to_string()).unwrap_or_default());
    println!("{}", guard.page_address().unwrap_or_default());
    for line in std::io::stdin().lines() {
        puppet.run(&serde_json::from_str::<Vec<Step>>(&line?)?);
        println!("done");
    }
    guard.finish()?;
    Ok(())
}
