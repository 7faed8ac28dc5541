//! Reads and parses the values of environment variables. Each error names the variable.

use std::env::{self, VarError};
use std::time::Duration;

use crate::snapshot::Error;

/// Returns the variable's value without surrounding spaces, or `None` if it is unset or empty.
pub(super) fn read(variable: &str) -> Result<Option<String>, Error> {
    match env::var(variable) {
        Ok(value) => Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty())),
        Err(VarError::NotPresent) => Ok(None),
        Err(error) => Err(Error::config(variable, error)),
    }
}

/// Splits a value at its commas, and leaves out empty items.
pub(super) fn split_list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Reads a variable that lists span fields, separated by commas.
pub(super) fn read_field_names(variable: &str) -> Result<Vec<String>, Error> {
    let value = read(variable)?.unwrap_or_default();
    let mut fields = Vec::new();
    for field in split_list(&value) {
        if field.contains(char::is_whitespace) {
            let problem = format!("{field:?} is no field name; separate names with commas");
            return Err(Error::config(variable, problem));
        }
        fields.push(field.to_owned());
    }
    Ok(fields)
}

pub(super) fn parse_on_or_off(variable: &str, value: &str) -> Result<bool, Error> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "1" | "true" => Ok(true),
        "off" | "0" | "false" => Ok(false),
        _ => Err(Error::config(variable, format!("expected `on` or `off`, not {value:?}"))),
    }
}

/// Parses a number of seconds that is above zero, such as `10` or `0.5`.
pub(super) fn parse_seconds(variable: &str, value: &str) -> Result<Duration, Error> {
    let duration = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or_else(|| {
        Error::config(
            variable,
            format!("expected a usable number of seconds, such as 10, not {value:?}"),
        )
    })
}
