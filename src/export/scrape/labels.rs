//! Escapes the values of labels for a scrape. Two values that differ must still differ afterwards,
//! or two rows would become one series.

/// The text that replaces an empty value, because Prometheus drops a label whose value is empty.
const EMPTY: &str = "(empty)";

/// Whether a character could move a terminal's cursor, end a C string or reorder a line. A line
/// feed is allowed, because the text format has its own escape for it.
fn is_harmful(character: char) -> bool {
    let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_layout || (character.is_control() && character != '\n')
}

/// Replaces each harmful character with an escape such as `\u{1b}`, and an empty value with
/// `(empty)`.
///
/// A value may already contain the text `\u{`, or be `(empty)`. The first character of that text is
/// then escaped too, so that the value cannot be mistaken for the escaped form of another.
pub(super) fn escape(value: &mut String) {
    if value.is_empty() {
        value.push_str(EMPTY);
        return;
    }
    let needs_escape = |at: usize, character: char| match character {
        '\\' => value[at..].starts_with(r"\u{"),
        '(' => value == EMPTY,
        _ => is_harmful(character),
    };
    if !value.char_indices().any(|(at, character)| needs_escape(at, character)) {
        return;
    }
    let mut escaped = String::new();
    for (at, character) in value.char_indices() {
        if needs_escape(at, character) {
            escaped.extend(character.escape_unicode());
        } else {
            escaped.push(character);
        }
    }
    *value = escaped;
}
