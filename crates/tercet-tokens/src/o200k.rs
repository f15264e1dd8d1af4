//! Counts tokens in the o200k encoding, with tables that the build script generates.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::LazyLock;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::{Anchored, Input};

use super::rank_table::RankTable;

pub(super) const MAX_TOKEN_BYTES: usize = 128;

static RANKS: RankTable<'_> = RankTable {
    tokens: include_bytes!(concat!(env!("OUT_DIR"), "/tokens")),
    offsets: include_bytes!(concat!(env!("OUT_DIR"), "/offsets")),
    slots: include_bytes!(concat!(env!("OUT_DIR"), "/slots")),
};

/// The pre-tokenization pattern without its lookahead, which [`split_pieces`] emulates.
///
/// Every search is anchored, so no reverse automaton is needed.
static PIECE_DFA: LazyLock<DFA> = LazyLock::new(|| {
    DFA::new(include_str!(concat!(env!("OUT_DIR"), "/pattern"))).expect("the pattern is valid")
});

thread_local! {
    static DFA_CACHE: RefCell<Cache> = RefCell::new(PIECE_DFA.create_cache());
}

/// Counts the tokens in one `piece` from [`split_pieces`].
pub(super) fn count_piece_tokens(piece: &str) -> usize {
    RANKS.get_rank(piece.as_bytes()).map_or_else(|| count_merged_parts(piece.as_bytes()), |_| 1)
}

/// Splits `text` into the pieces that are encoded independently.
pub(super) fn split_pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let input = Input::new(text).anchored(Anchored::Yes);
        let result = DFA_CACHE.with_borrow_mut(|cache| PIECE_DFA.try_search_fwd(cache, &input));
        let mut end = result.expect("the DFA has no quit condition")?.offset();
        // The last character of a run of spaces belongs to the next piece.
        let (last_offset, last_char) = text[..end].char_indices().next_back()?;
        let is_space = last_char.is_whitespace() && !"\r\n".contains(last_char);
        if is_space && last_offset > 0 && end < text.len() {
            end = last_offset;
        }
        let piece;
        (piece, text) = text.split_at(end);
        Some(piece)
    })
}

/// Applies the byte pair merges to `piece`, the lowest rank first, and counts the resulting parts.
fn count_merged_parts(piece: &[u8]) -> usize {
    const REMOVED: usize = usize::MAX;

    // The parts form a doubly linked list, indexed by their start offsets.
    let mut ends: Vec<usize> = (1..=piece.len()).collect();
    let mut previous_starts = Vec::from_iter((0..piece.len()).map(|start| start.wrapping_sub(1)));
    let get_pair = |ends: &[usize], start: usize| {
        let end = *ends.get(*ends.get(start)?)?;
        Some(Reverse((RANKS.get_rank(&piece[start..end])?, start, end)))
    };

    let mut pairs =
        BinaryHeap::from_iter((0..piece.len()).filter_map(|start| get_pair(&ends, start)));
    let mut part_count = piece.len();
    while let Some(Reverse((_, start, end))) = pairs.pop() {
        let second_start = ends[start];
        if ends.get(second_start) != Some(&end) {
            continue; // The entry is stale: one of its parts has been merged since.
        }
        (ends[start], ends[second_start]) = (end, REMOVED);
        if let Some(previous_start) = previous_starts.get_mut(end) {
            *previous_start = start;
        }
        part_count -= 1;
        pairs.extend(get_pair(&ends, previous_starts[start]));
        pairs.extend(get_pair(&ends, start));
    }
    part_count
}
