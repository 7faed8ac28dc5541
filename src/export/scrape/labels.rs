//! Makes the values of labels fit for a scrape. Two values that differ still differ afterwards, or
//! two rows would become one series.

/// What stands for an empty value, since Prometheus drops a label that has one.
const EMPTY: &str = "(empty)";

/// Whether a character could move a terminal's cursor, end a C string or reorder a line. A line feed
/// has an escape in the text format.
fn is_harmful(character: char) -> bool {
    let is_layout = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    is_layout || (character.is_control() && character != '\n')
}

/// Writes each harmful character as `\u{1b}`, and an empty value as `(empty)`. Where the value already
/// has one of those forms, the first character of that is spelled out too.
pub(super) fn spell_out(value: &mut String) {
    if value.is_empty() {
        return value.push_str(EMPTY);
    }
    let needs_it = |&(at, character): &(usize, char)| match character {
        '\\' => value[at..].starts_with(r"\u{"),
        '(' => value == EMPTY,
        _ => is_harmful(character),
    };
    if !value.char_indices().any(|place| needs_it(&place)) {
        return;
    }
    let mut spelled = String::new();
    for place @ (_, character) in value.char_indices() {
        match needs_it(&place) {
            true => spelled.extend(character.escape_unicode()),
            false => spelled.push(character),
        }
    }
    *value = spelled;
}
