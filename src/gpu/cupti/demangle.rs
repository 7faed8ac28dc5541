//! Turns a kernel's mangled name into C++.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::base::text::cut;
use crate::record::kernels::MAX_NAME_BYTES;

/// The names of template kernels nest deeper than the demangler allows by default.
const MAX_NESTING: u32 = 256;
/// We demangle one character more than a name may have, so that the caller can tell that the name
/// is too long and has to be cut.
const ROOM: usize = MAX_NAME_BYTES + size_of::<char>();

/// Collects the demangler's text, and stops it with an error after [`ROOM`] bytes. A mangled name
/// can refer to its own earlier parts, so a name of 200 bytes can stand for hundreds of megabytes.
#[derive(Default)]
struct Output {
    text: String,
    is_full: bool,
}

impl fmt::Write for Output {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let kept = cut(piece, ROOM - self.text.len());
        self.text.push_str(kept);
        self.is_full |= kept.len() < piece.len();
        if self.is_full { Err(fmt::Error) } else { Ok(()) }
    }
}

/// A name that is not mangled, or that cannot be read, stays as it is.
pub(super) fn demangle(name: &[u8]) -> String {
    let try_demangle = || {
        let parsing = ParseOptions::default().recursion_limit(MAX_NESTING);
        let symbol = Symbol::new_with_options(name, &parsing).ok()?;
        let mut output = Output::default();
        let printing = DemangleOptions::new().recursion_limit(MAX_NESTING);
        let outcome = symbol.structured_demangle(&mut output, &printing);
        (outcome.is_ok() || output.is_full).then_some(output.text)
    };
    // Without the check of the prefix, a plain name such as `f` would be demangled as a type. A
    // panic is caught because we are inside a callback of CUPTI's, which it must not unwind into.
    if name.starts_with(b"_Z")
        && let Ok(Some(demangled)) = std::panic::catch_unwind(try_demangle)
    {
        return demangled;
    }
    String::from_utf8_lossy(name).into_owned()
}
