use super::collector::{Answer, Collector};
use crate::support::*;

/// The user and password as a URL has them.
pub const IN_URL: &str = "demo:p%40ss%2F1";
/// The header for `demo:p@ss/1`.
pub const HEADER: &str = "Basic ZGVtbzpwQHNzLzE=";
/// A refusal that repeats the password in every spelling, and what an error may show of it.
pub const ECHO: (&str, &str) =
    ("not p@ss/1, p%40ss%2F1 or ZGVtbzpwQHNzLzE=", "not <hidden>, <hidden> or <hidden>=");

fn to(collector: &Collector, user: &str) -> tracing_gpu::Builder {
    mocked().otlp_endpoint(collector.url.replace("//", &format!("//{user}@")))
}

#[test]
fn into_the_authorization_header_unless_that_is_given() {
    let collector = Collector::start();
    let cases = [
        (to(&collector, IN_URL), HEADER),
        // These are `a@b:` and the bytes `u:\xff:`.
        (to(&collector, "a%40b"), "Basic YUBiOg=="),
        (to(&collector, "u:%FF:"), "Basic dTr/Og=="),
        (to(&collector, IN_URL).otlp_header("authorization", "Bearer t"), "Bearer t"),
    ];
    for (builder, header) in cases {
        builder.build().unwrap().1.finish().unwrap();
        assert_eq!(collector.only().headers["authorization"], header);
    }
}

#[test]
fn and_no_spelling_is_in_an_error() {
    let collector = Collector::start();
    for (user, (said, shown)) in
        [(IN_URL, ECHO), ("u:%40", ("not @ or %40", "not <hidden> or <hidden>"))]
    {
        collector.answer([Answer::Http("401 No", said.into())]);
        assert_eq!(
            to(&collector, user).build().unwrap().1.finish().unwrap_err().to_string(),
            format!(
                "cannot export to {}/v1/metrics over HTTP: it answered 401 Unauthorized: {shown}",
                collector.url
            )
        );
    }
}
