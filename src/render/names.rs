//! Gives each series its name in the report, such as `forward phase=decode`. Long names are
//! shortened, but never so that two different names look the same.

use foldhash::{HashMap, HashSet};

use crate::base::text::{cut, printable, within};
use crate::snapshot::Snapshot;
use crate::snapshot::{Identity, OVERFLOW_LABEL};

/// Outside the full report, a name, a target or a label's value is shortened to this many columns.
const MAX_COLUMNS: usize = 48;
/// The same limit in the full report. It has room for the longest text that the profiler records,
/// even with every byte escaped. A snapshot from a file may have longer texts.
const MAX_FULL_COLUMNS: usize = 2048;

/// Spells the names of a set of series, so that they can be told apart.
pub(crate) struct Names<'a> {
    /// The span names that several targets use. Such a name is shown with its target.
    ambiguous: HashSet<&'a str>,
    /// Special short forms for the long names and label values that [`shortened`] would make
    /// identical.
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

    /// The series' name and labels. A label that `parent` has too, with the same value, is left
    /// out.
    pub(crate) fn of(&self, id: &Identity, parent: Option<&Identity>) -> String {
        self.spell(id, parent, |text| self.text(text))
    }

    /// The name and its labels, shortened even in the full report.
    #[cfg(feature = "html")]
    pub(super) fn short(&self, id: &Identity) -> String {
        self.spell(id, None, |text| self.short_text(text))
    }

    /// Joins the name, the target if it is needed, and the labels. `text` shortens each piece.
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

    /// Makes any text from the snapshot printable, and shortens it as far as this report does.
    pub(crate) fn text(&self, text: &str) -> String {
        if self.full { within(text, MAX_FULL_COLUMNS) } else { self.short_text(text) }
    }

    fn short_text(&self, text: &str) -> String {
        self.told_apart.get(text).cloned().unwrap_or_else(|| shortened(text))
    }
}

/// Makes a text printable, and cuts out its middle if it is wider than [`MAX_COLUMNS`].
pub(crate) fn shortened(text: &str) -> String {
    within(text, MAX_COLUMNS)
}

/// Finds the texts that differ only in their middles, which [`shortened`] cuts out. Each such text
/// gets a short form that shows the part where it differs. If even those forms are not all
/// different, the texts are kept whole.
fn tell_apart(texts: HashSet<&str>) -> HashMap<&str, String> {
    let mut groups: HashMap<String, Vec<&str>> = HashMap::default();
    for text in texts {
        groups.entry(shortened(text)).or_default().push(text);
    }
    let mut forms = HashMap::default();
    for mut group in groups.into_values().filter(|group| group.len() > 1) {
        // After sorting, the text that shares the longest prefix with a given text is its
        // neighbour.
        group.sort_unstable();
        // How many leading bytes the text at this index shares with the text before it.
        let shared_prefix = |at: usize| {
            let (Some(a), Some(b)) = (group.get(at.wrapping_sub(1)), group.get(at)) else {
                return 0;
            };
            a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
        };
        let excerpts: Vec<String> = (0..group.len())
            .map(|at| excerpt_around(group[at], shared_prefix(at).max(shared_prefix(at + 1))))
            .collect();
        let is_enough = excerpts.iter().collect::<HashSet<_>>().len() == group.len();
        for (text, excerpt) in group.into_iter().zip(excerpts) {
            forms.insert(text, if is_enough { excerpt } else { within(text, MAX_FULL_COLUMNS) });
        }
    }
    forms
}

/// The start of a text, an excerpt around the index `byte`, and the end, with `…` between them.
fn excerpt_around(text: &str, byte: usize) -> String {
    let from = |byte: usize| &text[cut(text, byte).len()..];
    let (middle, end) = (from(byte.saturating_sub(10)), from(text.len().saturating_sub(10)));
    printable(&format!("{}…{}…{end}", cut(text, 16), cut(middle, 20)))
}
