//! One thread writes to the flight recorder's ring, and another copies from it as a dump does.

use std::sync::Mutex;

use super::cell::Cell;
use super::readers_see_whole_values::{outcomes, outcomes_within};
use super::ring::{BlockCopy, Cursor, Ring};

/// A ring of one block, which holds a record of 1s. The writer is still in it.
struct Recorder {
    ring: Ring<4>,
    chain: Cell,
    cursor: Mutex<Cursor>,
}

fn recorder() -> Recorder {
    let ring = Ring::with_blocks(1).unwrap();
    let recorder = Recorder { ring, chain: Cell::new(0), cursor: Mutex::default() };
    start_block(&recorder, 1);
    recorder
}

fn start_block(Recorder { ring, chain, cursor }: &Recorder, mark: u64) {
    let cursor = &mut *cursor.try_lock().unwrap();
    ring.advance(cursor, chain, &[mark, 0, 0, 0, 0]);
    assert!(ring.append(cursor, mark, [&[mark; 2]]));
}

/// The block's owner and its words, unless the reader has to give it up.
fn read(recorder: &Recorder) -> Option<(u64, Vec<u64>)> {
    let mut block = BlockCopy::default();
    let is_whole = recorder.ring.copy(recorder.ring.serials()[0], 0, &mut block);
    is_whole.then_some((block.owner[0], block.words))
}

#[test]
fn a_record_is_seen_whole_or_not_at_all() {
    let append = |recorder: &Recorder| {
        assert!(recorder.ring.append(&mut recorder.cursor.try_lock().unwrap(), 2, [&[2; 2]]));
    };
    assert_eq!(
        outcomes(recorder, append, read),
        [Some((1, vec![1, 1])), Some((1, vec![1, 1, 2, 2]))]
    );
}

#[test]
fn a_block_that_is_claimed_meanwhile_is_never_a_mix_of_two_writers() {
    // With no bound it would run for hours. A load may still give any value that it could on a weak processor.
    let seen = outcomes_within(Some(2), recorder, |recorder| start_block(recorder, 2), read);
    assert_eq!(seen, [None, Some((1, vec![1, 1])), Some((2, vec![2, 2]))]);
}
