//! Turns the snapshot on standard input into what a scraper would get: `expose text|protobuf`.

use std::io::{self, Write};

use tracing_gpu::Snapshot;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let snapshot = Snapshot::from_json(&io::read_to_string(io::stdin())?)?;
    let body = match std::env::args().nth(1).as_deref() {
        Some("text") => snapshot.to_prometheus().into_bytes(),
        Some("protobuf") => snapshot.to_prometheus_protobuf(),
        _ => return Err("the argument must be `text` or `protobuf`".into()),
    };
    Ok(io::stdout().write_all(&body)?)
}
