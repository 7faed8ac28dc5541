//! Turns a kernel's mangled name into C++.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::base::text::cut;
use crate::record::kernels::MAX_NAME_BYTES;

/// The names of template kernels nest deeper than the demangler allows by default.
const MAX_NESTING: u32 = 256;
/// A name is made one character longer than can be kept, which shows that it has to be cut.
const ROOM: usize = MAX_NAME_BYTES + size_of::<char>();

/// Stops the demangler once there is no more room. A mangled name can refer to its own earlier
/// parts, so one of 200 bytes can stand for hundreds of megabytes.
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
    let demangled = || {
        let parsing = ParseOptions::default().recursion_limit(MAX_NESTING);
        let symbol = Symbol::new_with_options(name, &parsing).ok()?;
        let mut output = Output::default();
        let printing = DemangleOptions::new().recursion_limit(MAX_NESTING);
        let outcome = symbol.structured_demangle(&mut output, &printing);
        (outcome.is_ok() || output.is_full).then_some(output.text)
    };
    // A name such as `f` would be taken for a type. A panic must not reach CUPTI.
    let demangled = name.starts_with(b"_Z").then(|| std::panic::catch_unwind(demangled).ok()?);
    demangled.flatten().unwrap_or_else(|| String::from_utf8_lossy(name).into_owned())
}
