//! Chooses the format and the compression of an answer from the request's `Accept` headers.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::header::{self, HeaderMap, HeaderName};

use crate::export::live::answer::{Answer, set_header};
use crate::export::live::body::HttpBody;

/// Whether a scraper ranks protobuf at least as high as any other format that it accepts.
pub(super) fn wants_protobuf(headers: &HeaderMap) -> bool {
    let (mut protobuf, mut others) = (0.0_f32, 0.0_f32);
    for (format, weight) in choices(headers, header::ACCEPT) {
        let is_protobuf = format == "application/vnd.google.protobuf";
        let best = if is_protobuf { &mut protobuf } else { &mut others };
        *best = best.max(weight);
    }
    protobuf > 0.0 && protobuf >= others
}

/// Compresses an answer with gzip, if the request's `headers` accept that. A streamed answer is
/// left as it is.
pub(super) fn compress(answer: &mut Answer, headers: &HeaderMap) -> io::Result<()> {
    set_header(answer, header::VARY, "accept, accept-encoding");
    let plain = answer.body().in_memory();
    if plain.is_empty() || !wants_gzip(headers) {
        return Ok(());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain)?;
    *answer.body_mut() = HttpBody::whole(encoder.finish()?);
    set_header(answer, header::CONTENT_ENCODING, "gzip");
    Ok(())
}

fn wants_gzip(headers: &HeaderMap) -> bool {
    let weight_of = |coding: &str| {
        let mut codings = choices(headers, header::ACCEPT_ENCODING);
        codings.find(|(name, _)| name.eq_ignore_ascii_case(coding)).map(|(_, weight)| weight)
    };
    let gzip = weight_of("gzip").or_else(|| weight_of("*")).unwrap_or(0.0);
    gzip > 0.0 && gzip >= weight_of("identity").unwrap_or(0.0)
}

/// The names and weights in a header such as `gzip, identity;q=0.5`.
fn choices(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = (&str, f32)> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(|choice| {
        let mut parts = choice.split(';').map(str::trim);
        let name = parts.next().unwrap_or_default();
        (name, parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
    })
}
