//! Finds the name at the top of the live page.

use std::env;

/// Returns the service's name from OpenTelemetry's environment variables, or else the name of the
/// program's file.
pub(super) fn of_this_service() -> String {
    let attribute = env::var("OTEL_RESOURCE_ATTRIBUTES").ok().and_then(|all| name_among(&all));
    let program =
        env::current_exe().ok().and_then(|path| Some(path.file_stem()?.display().to_string()));
    let names = [env::var("OTEL_SERVICE_NAME").ok(), attribute, program];
    let name = names.into_iter().flatten().find(|name| !name.trim().is_empty());
    name.unwrap_or_else(|| "tracing-gpu".to_owned())
}

/// The value of `service.name` in a list such as `team=ml,service.name=chat%20api`.
fn name_among(attributes: &str) -> Option<String> {
    // The list is percent-encoded as a URL's query is, except that `+` and `&` stand for themselves
    // and commas separate the items. Convert it to a query, to use the same parser.
    let query = attributes.replace('+', "%2B").replace('&', "%26").replace(',', "&");
    let names =
        form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key.trim() == "service.name");
    names.last().map(|(_, name)| name.trim().to_owned())
}
