//! Fills in `{rank}` and `{local_rank}`, which give each process of a job its own path or port.

/// A process's number in its whole job, and its number among the job's processes on its own host.
#[derive(Clone, Copy)]
pub(crate) struct Ranks {
    pub(crate) rank: Option<u32>,
    pub(crate) local_rank: Option<u32>,
}

impl Ranks {
    /// Replaces `{rank}` and `{local_rank}`. A rank that is not known counts as 0.
    pub(crate) fn fill_in(self, text: &str) -> String {
        text.replace("{rank}", &self.rank.unwrap_or(0).to_string())
            .replace("{local_rank}", &self.local_rank.unwrap_or(0).to_string())
    }
}
