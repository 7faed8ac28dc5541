//! What a series is called in the report.

use foldhash::{HashMap, HashSet};

use crate::base::text::{cut, printable, within};
use crate::snapshot::Snapshot;
use crate::snapshot::{Identity, OVERFLOW_LABEL};

/// The widest that a name, a target or a label's value is shown, outside the full report.
const MAX_COLUMNS: usize = 48;
/// Enough for the longest that the layer records, with every byte escaped. A file may have longer.
const MAX_FULL_COLUMNS: usize = 2048;

pub(crate) struct Names<'a> {
    /// Names that several targets use.
    ambiguous: HashSet<&'a str>,
    /// Short forms for the long names and label values that the usual shortening would make alike.
    told_apart: HashMap<&'a str, String>,
    full: bool,
}

impl<'a> Names<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, full: bool) -> Self {
        let series = snapshot.spans.iter().map(|series| &series.id);
        Self::among(series.chain(snapshot.tree.iter().map(|node| &node.id)), full)
    }

    pub(crate) fn among(ids: impl Iterator<Item = &'a Identity>, full: bool) -> Self {
        let mut targets: HashMap<&str, &str> = HashMap::default();
        let (mut ambiguous, mut long) = (HashSet::default(), HashSet::default());
        for id in ids {
            if *targets.entry(&id.name).or_insert(&id.target) != id.target {
                ambiguous.insert(id.name.as_str());
            }
            let texts = id.labels.values().chain([&id.name]).map(String::as_str);
            long.extend(texts.filter(|text| text.len() > MAX_COLUMNS));
        }
        Self { ambiguous, told_apart: tell_apart(long), full }
    }

    /// Whether names are shown whole.
    pub(super) fn is_full(&self) -> bool {
        self.full
    }

    /// The name, with the labels that `parent` does not already show.
    pub(crate) fn of(&self, id: &Identity, parent: Option<&Identity>) -> String {
        self.spell(id, parent, |text| self.text(text))
    }

    /// The name and its labels, shortened even in the full report.
    #[cfg(feature = "html")]
    pub(super) fn short(&self, id: &Identity) -> String {
        self.spell(id, None, |text| self.short_text(text))
    }

    fn spell(
        &self,
        id: &Identity,
        parent: Option<&Identity>,
        text: impl Fn(&str) -> String,
    ) -> String {
        let mut shown = text(&id.name);
        if self.ambiguous.contains(id.name.as_str()) {
            shown += &format!(" ({})", text(&id.target));
        }
        for (field, value) in &id.labels {
            if field == OVERFLOW_LABEL {
                shown += " (overflow)";
            } else if parent.is_none_or(|parent| parent.labels.get(field) != Some(value)) {
                shown += &format!(" {}={}", text(field), text(value));
            }
        }
        if shown.len() > MAX_FULL_COLUMNS { within(&shown, 4 * MAX_FULL_COLUMNS) } else { shown }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        if self.full { within(text, MAX_FULL_COLUMNS) } else { self.short_text(text) }
    }

    fn short_text(&self, text: &str) -> String {
        self.told_apart.get(text).cloned().unwrap_or_else(|| shortened(text))
    }
}

pub(crate) fn shortened(text: &str) -> String {
    within(text, MAX_COLUMNS)
}

/// Finds the texts that differ only in the middle, which [`shortened`] leaves out. Each gets a form
/// that shows where it differs, or if that is not enough, is kept whole.
fn tell_apart(texts: HashSet<&str>) -> HashMap<&str, String> {
    let mut groups: HashMap<String, Vec<&str>> = HashMap::default();
    texts.into_iter().for_each(|text| groups.entry(shortened(text)).or_default().push(text));
    let mut forms = HashMap::default();
    for mut group in groups.into_values().filter(|group| group.len() > 1) {
        // In this order, the text that begins most like another is next to it.
        group.sort_unstable();
        let shared = |at: usize| {
            let (Some(a), Some(b)) = (group.get(at.wrapping_sub(1)), group.get(at)) else {
                return 0;
            };
            a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
        };
        let excerpts: Vec<String> =
            (0..group.len()).map(|at| around(group[at], shared(at).max(shared(at + 1)))).collect();
        let is_enough = excerpts.iter().collect::<HashSet<_>>().len() == group.len();
        for (text, excerpt) in group.into_iter().zip(excerpts) {
            forms.insert(text, if is_enough { excerpt } else { within(text, MAX_FULL_COLUMNS) });
        }
    }
    forms
}

/// The two ends of a text, and between them what is near this byte.
fn around(text: &str, byte: usize) -> String {
    let from = |byte: usize| &text[cut(text, byte).len()..];
    let (middle, end) = (from(byte.saturating_sub(10)), from(text.len().saturating_sub(10)));
    printable(&format!("{}…{}…{end}", cut(text, 16), cut(middle, 20)))
}
