//! Short names for kernels, whose real ones can have 1,800 characters.

use foldhash::{HashMap, HashSet};

use crate::base::text::{cut, printable};

/// The longest that a name is in a table, in bytes.
pub(crate) const IN_TABLES: usize = 64;
/// The same for a frame of a flame graph, which can be zoomed and searched.
#[cfg(feature = "html")]
pub(crate) const IN_FRAMES: usize = 200;
/// How much of a name is shown around the place where it differs from another.
const EXCERPT_BYTES: usize = 26;

/// A short form for each of some names. No two are alike.
pub(crate) struct KernelNames<'a>(HashMap<&'a str, String>);

impl<'a> KernelNames<'a> {
    pub(crate) fn among(names: impl Iterator<Item = &'a str>, bytes: usize) -> Self {
        let names: HashSet<&str> = names.collect();
        let mut forms: Vec<(&str, String)> = names.iter().map(|&name| (name, bare(name))).collect();
        for_each_alike(&mut forms, |group| {
            group.iter_mut().for_each(|(name, form)| *form = without_signature(name).to_owned());
        });
        for_each_alike(&mut forms, |group| {
            group.iter_mut().for_each(|(name, form)| *form = (*name).to_owned());
        });

        // Each is now cut. Those that begin alike show the place where they part.
        let mut short: Vec<((&str, String), String)> = (forms.into_iter())
            .map(|(name, form)| (name, printable(&form)))
            .map(|(name, form)| (start(&form, bytes), (name, form)))
            .map(|(start, long)| (long, start))
            .collect();
        for_each_alike(&mut short, |group| {
            group.sort_unstable_by(|a, b| a.0.1.cmp(&b.0.1));
            let shared =
                Vec::from_iter(group.windows(2).map(|two| alike(&two[0].0.1, &two[1].0.1)));
            for (at, ((_, long), form)) in group.iter_mut().enumerate() {
                let with_neighbours = shared[at.saturating_sub(1)..].iter().take(at.min(1) + 1);
                *form = around(long, with_neighbours.copied().max().unwrap_or(0), bytes);
            }
        });
        for_each_alike(&mut short, |group| {
            group.iter_mut().for_each(|((name, _), form)| *form = with_hash(form, name, bytes));
        });
        Self(short.into_iter().map(|((name, _), form)| (name, form)).collect())
    }

    /// `name` must be among those that it was given.
    pub(crate) fn of(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

/// A short form that depends on nothing but the name, and so is the same in every process.
#[cfg(any(feature = "otel", feature = "otlp", feature = "live"))]
pub(crate) fn alone(name: &str, bytes: usize) -> String {
    let form = printable(&bare(name));
    if form == name && name.len() <= bytes { form } else { with_hash(&form, name, bytes) }
}

/// Gives `mend` each group of several items that have one form.
fn for_each_alike<T>(forms: &mut [(T, String)], mend: impl FnMut(&mut [(T, String)])) {
    forms.sort_unstable_by(|a, b| a.1.cmp(&b.1));
    forms.chunk_by_mut(|a, b| a.1 == b.1).filter(|group| group.len() > 1).for_each(mend);
}

/// Drops the return type, which for a kernel is always `void`, and the parameters.
fn without_signature(name: &str) -> &str {
    let name = name.strip_prefix("void ").unwrap_or(name);
    let mut depth = 0_isize;
    let opening = name.bytes().rposition(|byte| {
        depth += isize::from(byte == b')') - isize::from(byte == b'(');
        depth <= 0
    });
    // Brackets after a space are no parameters, as in `copy to the host (pageable)`.
    let function = opening.filter(|_| name.ends_with(')')).map(|at| &name[..at]);
    function.filter(|function| !function.is_empty() && !function.ends_with(' ')).unwrap_or(name)
}

/// Drops each `::{lambda()#2}::operator()() const`. A lambda with no parameters around another is
/// most often a macro's, and the inner one has the type that tells kernels apart.
fn without_outer_lambdas(name: &str) -> String {
    const CALLED: &str = "}::operator()() const";
    let kept = |piece| {
        let numbered =
            str::strip_suffix(piece, CALLED)?.trim_end_matches(|c: char| c.is_ascii_digit());
        numbered.strip_suffix("::{lambda()#")
    };
    name.split_inclusive(CALLED).map(|piece| kept(piece).unwrap_or(piece)).collect()
}

/// Drops the signature, the outer lambdas and the namespaces.
fn bare(name: &str) -> String {
    let name =
        without_outer_lambdas(without_signature(name)).replace("(anonymous namespace)::", "");
    let mut bare = String::new();
    for piece in name.split_inclusive("::") {
        let before = piece.strip_suffix("::").unwrap_or_default();
        let rest = before.trim_end_matches(is_in_word);
        // What follows a template or a function is a member of it, and no namespace is involved.
        let is_namespace = rest.len() < before.len() && !before.ends_with(" const");
        bare += if is_namespace { rest } else { piece };
    }
    bare
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// How many bytes two texts begin with alike.
fn alike(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

fn start(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", cut(text, bytes - 1)) }
}

/// The start of a text, and then the word that has this byte.
fn around(text: &str, byte: usize, bytes: usize) -> String {
    let (head, before) = (cut(text, bytes - EXCERPT_BYTES - 1), cut(text, byte));
    let word = before.trim_end_matches(is_in_word).len();
    let from = cut(text, word.max(before.len().saturating_sub(EXCERPT_BYTES / 2))).len();
    format!("{head}…{}", start(&text[from..], EXCERPT_BYTES))
}

/// The hash is FNV-1a. It is in the names of exported series, so it must never change.
fn with_hash(form: &str, name: &str, bytes: usize) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{} #{:08x}", start(form, bytes - 12), name.bytes().fold(0x811c_9dc5, step))
}
