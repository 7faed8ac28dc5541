//! Stands in for `src/record/mod.rs`.

#[path = "../../../../src/record/buckets.rs"]
mod buckets;
#[path = "../../../../src/record/cell.rs"]
mod cell;
#[path = "../../../../src/record/histogram.rs"]
mod histogram;
#[path = "../../../../src/record/instruments"]
mod instruments {
    pub(crate) mod cells;
}

#[path = "../../../../src/record/places.rs"]
mod places;
#[path = "../../../../src/record/recent_average.rs"]
mod recent_average;
#[path = "../../../../src/record/timeline/ring.rs"]
mod ring;
#[path = "../../../../src/record/shard.rs"]
mod shard;
#[path = "../../../../src/record/variants.rs"]
mod variants;

mod dumps_race_writers;
mod readers_see_whole_values;
