//! Reads the standard `OTEL_*` variables. A cluster sets them for every program, so a variable with
//! a bad value prints a warning and is ignored.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use ureq::http::HeaderMap;

use super::settings::{Given, LONGEST_WAIT, OtlpSettings, add_header};
use crate::base::warn;

/// The two names of one of the exporter's variables: the name for metrics alone, which takes
/// precedence, and the name for every signal.
macro_rules! exporter {
    ($name:literal) => {
        &[concat!("OTEL_EXPORTER_OTLP_METRICS_", $name), concat!("OTEL_EXPORTER_OTLP_", $name)]
    };
}

/// Returns the value of the first of `variables` that is set and can be parsed. A warning never
/// quotes a value, which may be secret.
fn read<T>(
    variables: &[&'static str],
    parse: impl Fn(&str) -> Result<T, String>,
) -> Option<Given<T>> {
    for &variable in variables {
        let Some(text) = std::env::var_os(variable) else { continue };
        let parsed = match text.to_str().map(str::trim) {
            Some("") => continue,
            Some(text) => parse(text),
            None => Err("it is not valid UTF-8".to_owned()),
        };
        match parsed {
            Ok(value) => return Some(Given { value, setting: variable }),
            Err(problem) => warn(format_args!("ignoring {variable}: {problem}")),
        }
    }
    None
}

/// Replaces `setting` if one of `variables` has a usable value.
fn set<T>(setting: &mut T, variables: &[&'static str], parse: impl Fn(&str) -> Result<T, String>) {
    if let Some(given) = read(variables, parse) {
        *setting = given.value;
    }
}

/// Returns a parser that accepts these words, in any case, and gives the value that goes with each.
fn choice(choices: &'static [(&str, bool)]) -> impl Fn(&str) -> Result<bool, String> {
    move |text| {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<&str>>().join(", ");
        found.map(|&(_, value)| value).ok_or_else(|| format!("expected one of {}", names()))
    }
}

/// Whether a list of exporters, such as `console,otlp`, includes OTLP. An unknown name is ignored,
/// unless no name in the list is known.
fn names_otlp(exporters: &str) -> Result<bool, String> {
    let is_otlp = choice(&[
        ("otlp", true),
        ("none", false),
        ("prometheus", false),
        ("console", false),
        ("logging", false),
        ("otlp/stdout", false),
    ]);
    let known: Vec<bool> =
        exporters.split(',').filter_map(|name| is_otlp(name.trim()).ok()).collect();
    if known.is_empty() {
        // This gives the error, which lists the known names.
        return is_otlp(exporters);
    }
    Ok(known.contains(&true))
}

fn milliseconds(text: &str) -> Result<Duration, String> {
    let ms = text.parse().or(Err("expected a whole number of milliseconds"))?;
    Ok(Duration::from_millis(ms).min(LONGEST_WAIT))
}

/// Parses `key=value` pairs, which are separated by commas and percent-encoded.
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
    for (name, value) in pairs(text)? {
        add_header(&mut headers, &name, &value)?;
    }
    Ok(headers)
}

impl OtlpSettings {
    pub(crate) fn from_env() -> Self {
        const BOOLEAN: &[(&str, bool)] = &[("true", true), ("false", false)];
        let mut settings = Self::default();
        let text = |text: &str| Ok(text.to_owned());

        let is_disabled =
            read(&["OTEL_SDK_DISABLED"], choice(BOOLEAN)).is_some_and(|given| given.value);
        let is_named = read(&["OTEL_METRICS_EXPORTER"], names_otlp).map(|given| given.value);
        settings.enabled = !is_disabled && is_named != Some(false);
        settings.is_asked_for = is_named == Some(true);
        if let Some(Given { setting, .. }) =
            read(&["OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE"], text)
        {
            warn(format_args!("ignoring {setting}: only the other OTEL_* variables are read"));
        }

        settings.endpoint = read(exporter!("ENDPOINT"), text);
        settings.is_whole_url =
            settings.endpoint.as_ref().is_some_and(|given| given.setting.contains("METRICS"));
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
        // A timeout of zero means no limit.
        let timeout = |text: &str| {
            milliseconds(text).map(|time| if time.is_zero() { LONGEST_WAIT } else { time })
        };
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
        // `lowmemory` asks for deltas from synchronous counters and histograms, and the profiler's
        // counters and histograms are of that kind.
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
        // Only a call that has a trace id can be an exemplar, so `trace_based` and `always_on` mean
        // the same here.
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

    /// This test only works out the URL and never connects, since the standard ports may belong to
    /// some other program.
    #[test]
    fn naming_the_exporter_is_enough_for_the_standard_endpoint() {
        const IN_CHILD: &str = "TEST_IN_CHILD";
        if std::env::var_os(IN_CHILD).is_some() {
            let settings = OtlpSettings::from_env();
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
