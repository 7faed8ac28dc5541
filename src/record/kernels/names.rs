//! Numbers the names of kernels and of kinds of copy.

use std::hash::BuildHasher;

use crate::base::interner::Interner;
use crate::base::text::cut;
use crate::snapshot::{KernelKind, OVERFLOW_NAME};

const MAX_NAMES: usize = 4096;
/// Real names reach about half of this.
pub(crate) const MAX_NAME_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct NameId(pub(crate) u32);

impl NameId {
    /// What stands for the names of kernels that are past a limit.
    #[cfg(feature = "timeline")]
    pub(crate) const OTHERS: Self = Self(KernelKind::Kernel as u32);

    /// What stands for the names of one kind that are past a limit.
    pub(super) fn overflow(kind: KernelKind) -> Self {
        Self(kind as u32)
    }
}

struct Name {
    /// That of the name as the source gives it, which may be too long to keep.
    hash: u64,
    shown: Box<str>,
    kind: KernelKind,
}

pub(crate) struct KernelNames(Interner<Name>);

impl Default for KernelNames {
    fn default() -> Self {
        let names = Interner::default();
        for kind in [KernelKind::Kernel, KernelKind::Copy, KernelKind::Set] {
            names.values.push(Name { hash: 0, shown: OVERFLOW_NAME.into(), kind });
        }
        Self(names)
    }
}

impl KernelNames {
    /// The number of a name as the source gives it. For a new one, `show` makes it readable.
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
