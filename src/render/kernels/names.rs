//! Gives kernels short names. Their real names are C++ signatures, which can have 1,800 characters.

use foldhash::{HashMap, HashSet};

use crate::base::text::{cut, printable};

/// The most bytes of a kernel's name in a table.
pub(crate) const IN_TABLES: usize = 64;
/// The most bytes of a kernel's name in a flame graph. It can be longer there, since a flame graph
/// can be zoomed and searched.
#[cfg(feature = "html")]
pub(crate) const IN_FRAMES: usize = 200;
/// How many bytes of a name are shown around the point where it differs from a similar name.
const EXCERPT_BYTES: usize = 26;

/// A short form for each of a set of names. No two of the forms are the same.
pub(crate) struct KernelNames<'a>(HashMap<&'a str, String>);

impl<'a> KernelNames<'a> {
    /// Shortens each name to about `bytes`. Each step below changes only the forms that the step
    /// before it left identical.
    pub(crate) fn among(names: impl Iterator<Item = &'a str>, bytes: usize) -> Self {
        let names: HashSet<&str> = names.collect();
        let mut forms: Vec<Form<'a>> = names
            .into_iter()
            .map(|name| Form { name, uncut: String::new(), text: bare(name) })
            .collect();
        // If the bare names are the same, put back the namespaces, and then the signature too.
        for form in identical_groups(&mut forms).flatten() {
            form.text = without_signature(form.name).to_owned();
        }
        for form in identical_groups(&mut forms).flatten() {
            form.text = form.name.to_owned();
        }

        for form in &mut forms {
            form.uncut = printable(&form.text);
            form.text = cut_with_ellipsis(&form.uncut, bytes);
        }
        // If cutting has made forms the same, show where each differs from the one most like it.
        for group in identical_groups(&mut forms) {
            group.sort_unstable_by(|a, b| a.uncut.cmp(&b.uncut));
            let shared = Vec::from_iter(
                group.windows(2).map(|two| shared_prefix(&two[0].uncut, &two[1].uncut)),
            );
            for (at, form) in group.iter_mut().enumerate() {
                let with_previous = if at > 0 { shared[at - 1] } else { 0 };
                let with_next = shared.get(at).copied().unwrap_or(0);
                form.text = excerpt_around(&form.uncut, with_previous.max(with_next), bytes);
            }
        }
        // As a last resort, add a hash of the real name.
        for form in identical_groups(&mut forms).flatten() {
            form.text = with_hash(&form.text, form.name, bytes);
        }
        Self(forms.into_iter().map(|form| (form.name, form.text)).collect())
    }

    /// The short form of a name that was given to [`Self::among`]. Any other name gets an empty
    /// one.
    pub(crate) fn of(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }
}

/// A short form that depends on nothing but the name, and so is the same in every process, as the
/// label of an exported metric must be.
///
/// The name loses its signature and namespaces, and is cut to length. If that changes it, it gains
/// a hash: `void at::fill<float>(float*, int)` becomes `fill<float> #9aba654d`.
#[cfg(any(feature = "otel", feature = "otlp", feature = "live"))]
pub(crate) fn stable_short_name(name: &str, bytes: usize) -> String {
    let form = printable(&bare(name));
    if form == name && name.len() <= bytes { form } else { with_hash(&form, name, bytes) }
}

/// A name on its way to a short form.
struct Form<'a> {
    /// The real name.
    name: &'a str,
    /// The form as it was before it was cut to length. It is empty until then.
    uncut: String,
    /// The form so far.
    text: String,
}

/// Sorts the forms, and returns each group of two or more that have the same text.
fn identical_groups<'f, 'a>(forms: &'f mut [Form<'a>]) -> impl Iterator<Item = &'f mut [Form<'a>]> {
    forms.sort_unstable_by(|a, b| a.text.cmp(&b.text));
    forms.chunk_by_mut(|a, b| a.text == b.text).filter(|group| group.len() > 1)
}

/// Drops the return type, which for a kernel is always `void`, and the parameters.
fn without_signature(name: &str) -> &str {
    let name = name.strip_prefix("void ").unwrap_or(name);
    let mut depth = 0_isize;
    let opening = name.bytes().rposition(|byte| {
        depth += isize::from(byte == b')') - isize::from(byte == b'(');
        depth <= 0
    });
    // Brackets that follow a space do not hold parameters, as in `copy to the host (pageable)`.
    let function = opening.filter(|_| name.ends_with(')')).map(|at| &name[..at]);
    function.filter(|function| !function.is_empty() && !function.ends_with(' ')).unwrap_or(name)
}

/// Drops each `::{lambda()#2}::operator()() const`. A lambda that has no parameters and encloses
/// another most often comes from a macro. It is the inner lambda whose type tells kernels apart.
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
        // A `::` after a word ends a namespace. After a template's `>`, or a function's `)` or
        // `const`, it leads to a member, and what comes before it is kept.
        let is_namespace = rest.len() < before.len() && !before.ends_with(" const");
        bare += if is_namespace { rest } else { piece };
    }
    bare
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The length in bytes of the prefix that two texts share.
fn shared_prefix(a: &str, b: &str) -> usize {
    a.bytes().zip(b.bytes()).take_while(|(a, b)| a == b).count()
}

/// The text, cut to about `bytes` and ended with `…` if it is longer.
fn cut_with_ellipsis(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", cut(text, bytes - 1)) }
}

/// The start of a text, then `…`, and then an excerpt that begins at the word which has the index
/// `byte`. It is about `bytes` long in all.
fn excerpt_around(text: &str, byte: usize, bytes: usize) -> String {
    let (head, before) = (cut(text, bytes - EXCERPT_BYTES - 1), cut(text, byte));
    let word = before.trim_end_matches(is_in_word).len();
    let from = cut(text, word.max(before.len().saturating_sub(EXCERPT_BYTES / 2))).len();
    format!("{head}…{}", cut_with_ellipsis(&text[from..], EXCERPT_BYTES))
}

/// A short form followed by a hash of the real name, such as `gemm #1a2b3c4d`. The hash is FNV-1a.
/// It is part of the names of exported series, so it must never change.
fn with_hash(form: &str, name: &str, bytes: usize) -> String {
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!("{} #{:08x}", cut_with_ellipsis(form, bytes - 12), name.bytes().fold(0x811c_9dc5, step))
}
