//! The standard `OTEL_*` variables. A cluster sets them for every program, so one that is unusable
//! gives a warning and is ignored.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::HeaderMap;

use super::settings::{Given, LONGEST, Settings, add_header};
use crate::base::warn;

/// The names of a variable for metrics alone, and for every signal.
macro_rules! exporter {
    ($name:literal) => {
        &[concat!("OTEL_EXPORTER_OTLP_METRICS_", $name), concat!("OTEL_EXPORTER_OTLP_", $name)]
    };
}

/// The first of `variables` that is set and usable. No warning holds a value, which may be secret.
fn read<T>(
    variables: &[&'static str],
    parse: impl Fn(&str) -> Result<T, String>,
) -> Option<Given<T>> {
    variables.iter().find_map(|&by| {
        let text = std::env::var_os(by)?;
        let text = text.to_str().map(str::trim).ok_or("it is not valid UTF-8".to_owned());
        let parsed = text
            .map(|text| (!text.is_empty()).then(|| parse(text)))
            .transpose()?
            .and_then(|parsed| parsed);
        let value =
            parsed.inspect_err(|problem| warn(format_args!("ignoring {by}: {problem}"))).ok()?;
        Some(Given { value, by })
    })
}

fn set<T>(setting: &mut T, variables: &[&'static str], parse: impl Fn(&str) -> Result<T, String>) {
    if let Some(given) = read(variables, parse) {
        *setting = given.value;
    }
}

fn choice(choices: &'static [(&str, bool)]) -> impl Fn(&str) -> Result<bool, String> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<&str>>().join(", ");
        found.map(|&(_, value)| value).ok_or_else(|| format!("expected one of {}", names()))
    }
}

fn names_otlp(exporters: &str) -> Result<bool, String> {
    let is_otlp = choice(&[
        ("otlp", true),
        ("none", false),
        ("prometheus", false),
        ("console", false),
        ("logging", false),
    ]);
    let known = exporters.split(',').map(|name| is_otlp(name.trim()));
    known.flatten().max().map_or_else(|| is_otlp(exporters), Ok)
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    let ms = text.parse().or(Err("expected a whole number of milliseconds"))?;
    Ok(Duration::from_millis(ms).min(LONGEST))
}

/// `key=value` pairs, separated by commas and percent-encoded.
fn pairs(text: &str) -> Result<Vec<(String, String)>, String> {
    let decode = |part: &str| percent_decode_str(part.trim()).decode_utf8().ok().map(String::from);
    let pair = |item: &str| {
        let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some((decode(key)?, decode(value)?))
    };
    let pairs: Option<Vec<_>> =
        text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect();
    pairs.ok_or("expected key=value pairs, separated by commas".to_owned())
}

fn headers(text: &str) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    pairs(text)?.iter().try_for_each(|(name, value)| add_header(&mut headers, name, value))?;
    Ok(headers)
}

impl Settings {
    pub(crate) fn from_env() -> Self {
        const BOOLEAN: &[(&str, bool)] = &[("true", true), ("false", false)];
        let mut settings = Self::default();
        let text = |text: &str| Ok(text.to_owned());

        let is_disabled =
            read(&["OTEL_SDK_DISABLED"], choice(BOOLEAN)).is_some_and(|given| given.value);
        settings.enabled = !is_disabled
            && read(&["OTEL_METRICS_EXPORTER"], names_otlp).is_none_or(|given| given.value);

        settings.endpoint = read(exporter!("ENDPOINT"), text);
        settings.is_whole_url =
            settings.endpoint.as_ref().is_some_and(|given| given.by.contains("METRICS"));
        set(&mut settings.is_insecure, exporter!("INSECURE"), choice(BOOLEAN));
        set(
            &mut settings.grpc,
            exporter!("PROTOCOL"),
            choice(&[("http/protobuf", false), ("grpc", true)]),
        );
        set(&mut settings.headers, exporter!("HEADERS"), headers);
        set(
            &mut settings.gzip,
            exporter!("COMPRESSION"),
            choice(&[("gzip", true), ("none", false)]),
        );
        // Zero means no limit.
        let timeout =
            |text: &str| milliseconds(text).map(|time| if time.is_zero() { LONGEST } else { time });
        set(&mut settings.timeout, exporter!("TIMEOUT"), timeout);
        settings.certificate = read(exporter!("CERTIFICATE"), |path| Ok(path.into()));
        let interval = |text: &str| match milliseconds(text)? {
            Duration::ZERO => Err("it must be longer than zero".to_owned()),
            interval => Ok(interval),
        };
        set(&mut settings.interval, &["OTEL_METRIC_EXPORT_INTERVAL"], interval);
        // `lowmemory` asks for deltas of synchronous counters and histograms, which ours are.
        let temporality = choice(&[("cumulative", false), ("delta", true), ("lowmemory", true)]);
        set(
            &mut settings.delta,
            &["OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"],
            temporality,
        );
        set(
            &mut settings.explicit_buckets,
            &["OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"],
            choice(&[
                ("base2_exponential_bucket_histogram", false),
                ("explicit_bucket_histogram", true),
            ]),
        );
        set(&mut settings.resource, &["OTEL_RESOURCE_ATTRIBUTES"], |text| {
            Ok(pairs(text)?.into_iter().collect())
        });
        let service = read(&["OTEL_SERVICE_NAME"], text);
        settings.resource.extend(service.map(|given| ("service.name".to_owned(), given.value)));
        settings
    }
}
