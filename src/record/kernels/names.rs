//! Gives a number to the name of each kernel and of each kind of copy.

use std::hash::BuildHasher;

use crate::base::interner::Interner;
use crate::base::text::cut;
use crate::snapshot::{KernelKind, OVERFLOW_NAME};

const MAX_NAMES: usize = 4096;
/// A longer name is cut, and ends in a hash. The longest names of real kernels are about half this
/// long.
pub(crate) const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NameId(pub(crate) u32);

impl NameId {
    /// The number that stands for all the kernels whose names are past a limit.
    #[cfg(feature = "timeline")]
    pub(crate) const OTHERS: Self = Self(KernelKind::Kernel as u32);

    /// The number that stands for all the work of one kind whose names are past a limit.
    pub(super) fn overflow(kind: KernelKind) -> Self {
        Self(kind as u32)
    }
}

struct Name {
    /// The hash of the raw name that the source gave. The raw name itself may be too long to keep.
    hash: u64,
    shown: Box<str>,
    kind: KernelKind,
}

pub(crate) struct KernelNames(Interner<Name>);

impl Default for KernelNames {
    fn default() -> Self {
        let names = Interner::default();
        // These take the first numbers, in the order that `NameId::overflow` relies on.
        for kind in [KernelKind::Kernel, KernelKind::Copy, KernelKind::Set] {
            names.values.push(Name { hash: 0, shown: OVERFLOW_NAME.into(), kind });
        }
        Self(names)
    }
}

impl KernelNames {
    /// The number of a raw name, as the source gives it. If the name is new, `show` makes it
    /// readable, for example by demangling it.
    pub(crate) fn number(&self, kind: KernelKind, raw: &[u8], show: fn(&[u8]) -> String) -> NameId {
        let hash = foldhash::quality::FixedState::default().hash_one((kind, raw));
        let make = || {
            let shown = match show(raw) {
                long if long.len() > MAX_NAME_BYTES => {
                    format!("{}… #{hash:016x}", cut(&long, MAX_NAME_BYTES))
                }
                shown => shown,
            };
            Name { hash, shown: shown.into(), kind }
        };
        let number =
            self.0.number(hash, |name| name.hash == hash, || self.0.values.len() < MAX_NAMES, make);
        number.map_or(NameId::overflow(kind), NameId)
    }

    pub(crate) fn get(&self, id: NameId) -> (&str, KernelKind) {
        self.0
            .values
            .get(id.0)
            .map_or((OVERFLOW_NAME, KernelKind::Kernel), |name| (&name.shown, name.kind))
    }
}
