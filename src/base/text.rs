//! Keeps names and labels short, and harmless to whatever displays them.

use std::fmt::{self, Write};

use arrayvec::ArrayString;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The most bytes kept of a name or a label.
pub(crate) const MAX_BYTES: usize = 256;

/// The longest start of `text` that fits in `bytes` and ends between characters.
#[inline]
pub(crate) fn cut(text: &str, bytes: usize) -> &str {
    if text.len() <= bytes {
        return text;
    }
    let end = (0..=bytes).rfind(|&at| text.is_char_boundary(at));
    &text[..end.unwrap_or(0)]
}

/// Text of at most [`MAX_BYTES`], with no allocation.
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

    /// Runs the application's `Debug`. Without the profiler it might never have run, so its
    /// panic must not unwind into the application. Returns whether it succeeded.
    pub(crate) fn push_debug(&mut self, value: &dyn fmt::Debug) -> bool {
        let write = std::panic::AssertUnwindSafe(|| write!(self, "{value:?}"));
        matches!(std::panic::catch_unwind(write), Ok(Ok(())))
    }
}

impl Write for Bounded {
    /// Succeeds when full, because some `Debug` implementations unwrap their writes.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text);
        Ok(())
    }
}

/// `text` with NUL, line breaks, terminal escapes and invisible characters spelled out.
pub(crate) fn printable(text: &str) -> String {
    // `escape_debug` would escape these too, and they do no harm.
    const KEPT: [char; 3] = ['"', '\'', '\\'];
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(KEPT) {
        let body = piece.trim_end_matches(KEPT);
        shown.extend(body.escape_debug());
        shown.push_str(&piece[body.len()..]);
    }
    shown
}

/// Escapes the control characters that JSON lets stand, since some terminals act on them.
pub(crate) fn printable_json(json: String) -> String {
    let is_left = |character: char| ('\u{7f}'..='\u{9f}').contains(&character);
    if !json.contains(is_left) {
        return json;
    }
    let escape = |c: char| if is_left(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    json.chars().map(escape).collect()
}

/// Reads a time above zero, such as `60s` or `15m`.
#[cfg(any(feature = "live", feature = "cli"))]
pub(crate) fn positive_time(text: &str) -> Option<std::time::Duration> {
    // humantime 2.4 panics on a sum of exactly 2^64 seconds, which takes more bytes than this to write.
    const MAX_BYTES: usize = 20;
    let time = (text.len() <= MAX_BYTES).then(|| humantime::parse_duration(text).ok())?;
    time.filter(|time| !time.is_zero())
}

pub(crate) fn too_large(max_bytes: usize) -> String {
    format!("it is larger than the limit of {} MiB", max_bytes >> 20)
}

/// The start of some input, quoted for an error message.
pub(crate) fn excerpt(text: &str) -> String {
    let kept = cut(text, 160);
    format!("\"{}{}\"", printable(kept), if kept.len() < text.len() { "…" } else { "" })
}

/// `text`, printable and at most `columns` wide. A long one loses its middle, since kernel names
/// tend to differ at their ends.
pub(crate) fn within(text: &str, columns: usize) -> String {
    // Only the ends can show, and a file's text may be of any length.
    let (head, rest) = text.split_at(cut(text, 8 * columns).len());
    let tail = &rest[cut(rest, rest.len().saturating_sub(8 * columns)).len()..];
    let text = printable(&[head, tail].concat());
    if text.width() <= columns && text.len() <= 8 * columns {
        return text;
    }
    let fit = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fits = |character: &char| {
            let width = character.width().unwrap_or(0).max(1);
            room.checked_sub(width).map(|left| room = left).is_some()
        };
        characters.take_while(fits).map(char::len_utf8).sum()
    };
    let head = fit(&mut text.chars(), columns / 2);
    let tail = fit(&mut text[head..].chars().rev(), columns / 2 - 1);
    format!("{}…{}", &text[..head], &text[text.len() - tail..])
}
