//! Parses XML into a tree of names and text. It never fetches a DTD, and expands no entity that a
//! document declares.

use std::error::Error as _;

use quick_xml::Reader;
use quick_xml::escape::resolve_predefined_entity;
use quick_xml::events::Event;

use crate::base::text::excerpt;

/// The real output of `nvidia-smi` is nested 7 deep.
const MAX_DEPTH: usize = 32;
/// Real output of the largest size that we allow would have about 300,000 elements.
const MAX_ELEMENTS: usize = 1_000_000;
const CUT_SHORT: &str = "the XML is cut short";
const HINT: &str = "expected the output of `nvidia-smi -q -x`";

#[derive(Default)]
pub(super) struct Element {
    pub(super) name: String,
    /// The attribute `id`, if it is the element's first. No other attribute is kept.
    pub(super) id: Option<String>,
    pub(super) text: String,
    pub(super) children: Vec<Element>,
}

impl Element {
    /// The first element at a path such as `pci/pci_bus_id`.
    pub(super) fn at(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.children_named(name).next())
    }

    /// The children that have this name.
    pub(super) fn children_named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// Reads a document whose root has this name.
    pub(super) fn parse(xml: &str, root: &str) -> Result<Self, String> {
        if !xml.trim_start().starts_with('<') && !xml.contains(root) {
            return Err(without_root(xml.trim()));
        }
        let mut reader = Reader::from_str(xml);
        reader.config_mut().expand_empty_elements = true;
        // The elements that have started and not ended, the outermost first.
        let mut open: Vec<Self> = Vec::new();
        let mut finished_root: Option<Self> = None;
        let mut elements = 0;
        loop {
            let start = reader.buffer_position() as usize;
            let with_line = |problem: String| {
                let line = xml.bytes().take(start).filter(|&byte| byte == b'\n').count() + 1;
                format!("line {line}: {problem}")
            };
            let event = reader.read_event().map_err(|error| {
                if !xml.get(start..).unwrap_or("").contains('>') {
                    return with_line(CUT_SHORT.to_owned());
                }
                let cause = error.source().map_or(error.to_string(), ToString::to_string);
                with_line(format!("the XML is malformed: {}", excerpt(&cause)))
            })?;
            match (event, open.last_mut()) {
                (Event::Start(_), None) if finished_root.is_some() => {
                    return Err(with_line(
                        "a second reading begins; save one, without `-l`".to_owned(),
                    ));
                }
                (Event::Start(tag), None) if tag.name().as_ref() != root => {
                    return Err(format!("its root is {}; {HINT}", excerpt(tag.name().as_ref())));
                }
                (Event::Start(tag), _) => {
                    elements += 1;
                    if open.len() == MAX_DEPTH {
                        return Err(with_line(format!(
                            "the XML is nested more than {MAX_DEPTH} deep"
                        )));
                    } else if elements > MAX_ELEMENTS {
                        return Err(format!("the XML has more than {MAX_ELEMENTS} elements"));
                    }
                    let first = tag.attributes().next().and_then(Result::ok);
                    let id = first.filter(|first| first.key.as_ref() == "id");
                    let (name, id) = (tag.name().as_ref().to_owned(), id.map(|id| id.value.into()));
                    open.push(Self { name, id, ..Self::default() });
                }
                (Event::End(_), _) => match (open.pop(), open.last_mut()) {
                    (Some(element), Some(parent)) => parent.children.push(element),
                    (element, _) => finished_root = element,
                },
                (Event::Text(text), Some(element)) => element.text += &text,
                (Event::CData(text), Some(element)) => element.text += &text,
                (Event::GeneralRef(name), Some(element)) => {
                    let predefined = || resolve_predefined_entity(&name)?.chars().next();
                    let character = name.resolve_char_ref().ok().flatten().or_else(predefined);
                    element.text.push(character.ok_or_else(|| {
                        with_line(format!(
                            "it uses the entity {}, and none is expanded",
                            excerpt(&name)
                        ))
                    })?);
                }
                (Event::Eof, Some(element)) => {
                    return Err(with_line(format!(
                        "{CUT_SHORT}, inside {}",
                        excerpt(&element.name)
                    )));
                }
                (Event::Eof, None) => return finished_root.ok_or_else(|| without_root(xml.trim())),
                _ => {}
            }
        }
    }
}

/// The error message for an input that has no element at all.
fn without_root(text: &str) -> String {
    match text.lines().next() {
        None => format!("it is empty; {HINT}"),
        Some(first) if first.starts_with('<') => format!("{CUT_SHORT}, before its first element"),
        Some(first) => format!("it is plain text, not XML, and begins {}; {HINT}", excerpt(first)),
    }
}
