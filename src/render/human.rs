//! Formats numbers for people to read, such as `1.50 ms`, `12,345` or `3.20 GiB`.

use std::time::Duration;

use crate::snapshot::Unit;

/// Formats a value with three significant digits, in the first of `units` that keeps the number
/// under 1,000. Each unit is `step` times the one before it.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut at = 0;
    while value >= 999.5 && at + 1 < units.len() {
        value /= step;
        at += 1;
    }
    let unit = units[at];
    if value >= 1e6 || (value > 0.0 && value < 0.01) {
        format!("{value:.2e}{unit}")
    } else if value >= 99.95 || (at == 0 && value.fract() == 0.0) {
        format!("{value:.0}{unit}")
    } else if value >= 9.995 {
        format!("{value:.1}{unit}")
    } else {
        format!("{value:.2}{unit}")
    }
}

fn seconds(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".to_owned(),
        ..1e-9 => format!("{seconds:.2e} s"),
        ..999.5 => scaled((seconds * 1e9).round(), 1e3, &[" ns", " µs", " ms", " s"]),
        _ => scaled(seconds, 60.0, &[" s", " min", " h"]),
    }
}

pub(crate) fn time(duration: Duration) -> String {
    seconds(duration.as_secs_f64())
}

pub(crate) fn nanos(ns: u64) -> String {
    time(Duration::from_nanos(ns))
}

/// A sum that saturates, since the numbers in a file may be of any size.
pub(crate) fn total(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

/// `part` divided by `whole`. A `whole` of zero is taken as one, so that the result is always
/// finite.
pub(crate) fn ratio(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The exact number with commas between its thousands, such as `1,234,567`.
pub(crate) fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// The words that go before a name to say how many there were, such as `3 runs of `. For a single
/// one there are no such words, and the result is empty.
pub(crate) fn several(number: u64, plural: &str) -> String {
    if number > 1 { format!("{} {plural} of ", count(number)) } else { String::new() }
}

pub(crate) fn amount(amount: f64, unit: Unit) -> String {
    match unit {
        _ if amount < 0.0 => format!("-{}", self::amount(-amount, unit)),
        Unit::Bytes => scaled(amount, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"]),
        Unit::Count if amount.fract() == 0.0 && amount < 1e9 => count(amount as u64),
        Unit::Count => scaled(amount, 1e3, &["", " k", " M", " G", " T", " P"]),
        Unit::Seconds => seconds(amount),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    amount(bytes as f64, Unit::Bytes)
}

/// A fraction as a whole percentage, which is kept between 0% and 100%.
pub(crate) fn percent(part: f64) -> String {
    format!("{:.0}%", part.clamp(0.0, 1.0) * 100.0)
}

pub(crate) fn celsius(degrees: f64) -> String {
    let sign = if degrees <= -0.5 { "-" } else { "" };
    format!("{sign}{}", scaled(degrees.abs().round(), 1.0, &[" °C"]))
}

pub(crate) fn watts(watts: f64) -> String {
    scaled(watts.max(0.0), 1e3, &[" W", " kW"])
}

pub(crate) fn joules(joules: f64) -> String {
    scaled(joules, 1e3, &[" J", " kJ", " MJ", " GJ"])
}

pub(crate) fn rate(per_second: f64, unit: Unit) -> String {
    let rounded =
        if per_second >= 1e3 && unit == Unit::Count { per_second.round() } else { per_second };
    amount(rounded, unit) + "/s"
}

/// `part` as a percentage of `whole` with one decimal, or a blank if `whole` is zero.
pub(crate) fn share(part: u64, whole: u64) -> String {
    if whole == 0 {
        return String::new();
    }
    format!("{:.1}%", part as f64 / whole as f64 * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_digits_in_the_unit_that_fits() {
        let cases = [
            (0, "0 s"),
            (7, "7 ns"),
            (999, "999 ns"),
            (1_000, "1.00 µs"),
            (9_996, "10.0 µs"),
            (999_600, "1.00 ms"),
            (500_000_000, "500 ms"),
            (61_000_000_000, "61.0 s"),
            (1_200_000_000_000, "20.0 min"),
            (86_400_000_000_000, "24.0 h"),
        ];
        for (ns, text) in cases {
            assert_eq!(nanos(ns), text);
        }
    }

    #[test]
    fn amounts_and_rates_follow_their_unit() {
        assert_eq!(amount(1536.0, Unit::Bytes), "1.50 KiB");
        assert_eq!(amount(12.0, Unit::Bytes), "12 B");
        assert_eq!(amount(1_234_567.0, Unit::Count), "1,234,567");
        assert_eq!(amount(3.2e12, Unit::Count), "3.20 T");
        assert_eq!(amount(0.5, Unit::Seconds), "500 ms");
        assert_eq!(amount(f64::MAX, Unit::Count), "1.80e293 P");
        assert_eq!(rate(17.26, Unit::Count), "17.3/s");
        assert_eq!(rate(17_260.4, Unit::Count), "17,260/s");
        assert_eq!(rate(0.002, Unit::Count), "2.00e-3/s");
    }
}
