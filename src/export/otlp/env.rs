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
        ("otlp/stdout", false),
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
        let is_named = read(&["OTEL_METRICS_EXPORTER"], names_otlp).map(|given| given.value);
        settings.enabled = !is_disabled && is_named != Some(false);
        settings.is_asked_for = is_named == Some(true);
        if let Some(Given { by, .. }) =
            read(&["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"], text)
        {
            warn(format_args!("ignoring {by}: only the other OTEL_* variables are read"));
        }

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
        settings.export_timeout =
            read(&["OTEL_METRIC_EXPORT_TIMEOUT"], timeout).map(|given| given.value);
        let path = |path: &str| Ok(path.into());
        settings.tls.roots = read(exporter!("CERTIFICATE"), path);
        settings.tls.client_certificate = read(exporter!("CLIENT_CERTIFICATE"), path);
        settings.tls.client_key = read(exporter!("CLIENT_KEY"), path);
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
        // Only a call with a trace id can be an exemplar, so the first two are the same.
        let filter = choice(&[("trace_based", true), ("always_on", true), ("always_off", false)]);
        set(&mut settings.exemplars, &["OTEL_METRICS_EXEMPLAR_FILTER"], filter);
        set(&mut settings.resource, &["OTEL_RESOURCE_ATTRIBUTES"], |text| {
            Ok(pairs(text)?.into_iter().collect())
        });
        let service = read(&["OTEL_SERVICE_NAME"], text);
        settings.resource.extend(service.map(|given| ("service.name".to_owned(), given.value)));
        settings
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::super::target::Target;
    use super::*;

    /// It only works out the URL, since the standard ports may belong to some other program.
    #[test]
    fn naming_the_exporter_is_enough_for_the_standard_endpoint() {
        const IN_CHILD: &str = "TEST_IN_CHILD";
        if std::env::var_os(IN_CHILD).is_some() {
            let settings = Settings::from_env();
            let target = settings.destination().and_then(|to| Target::new(&settings, &to).ok());
            return eprint!("{}", target.map_or("nowhere".to_owned(), |to| to.url.to_string()));
        }
        let url = |variables: &[(&str, &str)]| {
            let output = Command::new(std::env::current_exe().unwrap())
                .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
                .env_clear()
                .env(IN_CHILD, "1")
                .envs(variables.iter().copied())
                .output();
            String::from_utf8(output.unwrap().stderr).unwrap()
        };
        let named = ("OTEL_METRICS_EXPORTER", "console,otlp");
        assert_eq!(url(&[]), "nowhere");
        assert_eq!(url(&[named]), "http://localhost:4318/v1/metrics");
        assert_eq!(url(&[named, ("OTEL_SDK_DISABLED", "true")]), "nowhere");
        let given = ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://collector.invalid");
        assert_eq!(url(&[named, given]), "http://collector.invalid/v1/metrics");
        #[cfg(feature = "otlp-grpc")]
        assert_eq!(
            url(&[named, ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")]),
            "http://localhost:4317/"
        );
    }
}
