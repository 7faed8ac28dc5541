//! Helpers that keep names and labels short, and safe to print on a terminal.

use std::fmt::{self, Write};

use arrayvec::ArrayString;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The most bytes kept of a name or a label.
pub(crate) const MAX_BYTES: usize = 256;

/// The longest prefix of `text` that fits in `bytes` and does not split a character.
#[inline]
pub(crate) fn cut(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let end = (0..=bytes).rfind(|&at| text.is_char_boundary(at));
    &text[..end.unwrap_or(0)]
}

/// A buffer for up to [`MAX_BYTES`] of text, which needs no allocation. Any more text is dropped.
#[derive(Default)]
pub(crate) struct Bounded {
    text: ArrayString<MAX_BYTES>,
    was_cut: bool,
}

impl Bounded {
    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    pub(crate) fn was_cut(&self) -> bool {
        self.was_cut
    }

    pub(crate) fn push(&mut self, text: &str) {
        if !self.was_cut {
            let kept = cut(text, self.text.remaining_capacity());
            self.text.push_str(kept);
            self.was_cut = kept.len() < text.len();
        }
    }

    /// Appends a value by running the application's `Debug`, and returns whether that succeeded. A
    /// panic is caught: without the profiler that code might never have run, so its panic must not
    /// unwind into the application.
    pub(crate) fn push_debug(&mut self, value: &dyn fmt::Debug) -> bool {
        let write = std::panic::AssertUnwindSafe(|| write!(self, "{value:?}"));
        matches!(std::panic::catch_unwind(write), Ok(Ok(())))
    }
}

impl Write for Bounded {
    /// Succeeds even when the buffer is full, because some `Debug` implementations unwrap their
    /// writes.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

/// Returns `text` with NUL, line breaks, terminal escapes and invisible characters written as
/// escapes, such as `\n`.
pub(crate) fn printable(text: &str) -> String {
    // `escape_debug` would escape quotes and backslashes too, but they do no harm.
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(KEPT) {
        let body = piece.trim_end_matches(KEPT);
        shown.extend(body.escape_debug());
        shown.push_str(&piece[body.len()..]);
    }
    shown
}

/// Escapes the control characters from U+007F to U+009F. JSON allows them as they are, but some
/// terminals act on them.
pub(crate) fn printable_json(json: String) -> String {
    let needs_escape = |character: char| ('\u{7f}'..='\u{9f}').contains(&character);
    if !json.contains(needs_escape) {
        return json;
    }
    let escape =
        |c: char| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}

/// Parses a duration above zero, such as `60s` or `15m`.
#[cfg(any(feature = "live", feature = "cli"))]
pub(crate) fn positive_time(text: &str) -> Option<std::time::Duration> {
    // humantime 2.4 panics if the parts of a duration add up to exactly 2^64 seconds. Such a
    // duration takes more than 20 bytes to write, so longer text is refused.
    const MAX_BYTES: usize = 20;
    if text.len() > MAX_BYTES {
        return None;
    }
    humantime::parse_duration(text).ok().filter(|time| !time.is_zero())
}

/// The error message for input of more than `max_bytes`.
pub(crate) fn too_large(max_bytes: usize) -> String {
    format!("it is larger than the limit of {} MiB", max_bytes >> 20)
}

/// The start of some input, quoted for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    let kept = cut(text, 160);
    format!("\"{}{}\"", printable(kept), if kept.len() < text.len() { "…" } else { "" })
}

/// Makes `text` printable, and shortens it to at most `columns` columns of a terminal. Long text
/// loses its middle, since kernel names tend to differ at their ends.
pub(crate) fn within(text: &str, columns: usize) -> String {
    // Text from a file may be of any length, and only its ends can be shown. So drop the middle
    // before escaping, keeping a generous 8 bytes for each column.
    let (head, rest) = text.split_at(cut(text, 8 * columns).len());
    let tail = &rest[cut(rest, rest.len().saturating_sub(8 * columns)).len()..];
    let text = printable(&[head, tail].concat());
    if text.width() <= columns && text.len() <= 8 * columns {
        return text;
    }
    let head = bytes_that_fit(text.chars(), columns / 2);
    let tail = bytes_that_fit(text[head..].chars().rev(), columns / 2 - 1);
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}

/// The length in bytes of as many of `characters` as fit in `columns`. Each character counts as at
/// least one column wide.
fn bytes_that_fit(characters: impl Iterator<Item = char>, mut columns: usize) -> usize {
    let mut bytes = 0;
    for character in characters {
        let width = character.width().unwrap_or(0).max(1);
        if width > columns {
            break;
        }
        columns -= width;
        bytes += character.len_utf8();
    }
    bytes
}
