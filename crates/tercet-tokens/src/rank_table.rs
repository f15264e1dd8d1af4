//! The o200k vocabulary as a hash table from token to rank, in a format that needs no parsing.
//!
//! The build script includes this file to write the table. Each integer has three bytes, in
//! little-endian order.

pub(crate) const SLOT_COUNT: usize = 1 << 19;
/// The value of an unused slot. It is larger than every rank.
pub(crate) const EMPTY_SLOT: usize = 0xff_ffff;

pub(crate) struct RankTable<'a> {
    /// The bytes of all tokens, in order of rank.
    pub(crate) tokens: &'a [u8],
    /// The offset of each token in `tokens`, followed by the length of `tokens`.
    pub(crate) offsets: &'a [u8],
    /// The rank in each slot. Collisions are resolved by linear probing.
    pub(crate) slots: &'a [u8],
}

impl RankTable<'_> {
    pub(crate) fn get_rank(&self, token: &[u8]) -> Option<usize> {
        let get_offset = |rank| read_u24(self.offsets, rank);
        probe_slots(token)
            .map(|slot| read_u24(self.slots, slot))
            .take_while(|&rank| rank != EMPTY_SLOT)
            .find(|&rank| &self.tokens[get_offset(rank)..get_offset(rank + 1)] == token)
    }
}

/// Returns the probe sequence of `token`. The hash is FNV-1a, which is platform independent.
pub(crate) fn probe_slots(token: &[u8]) -> impl Iterator<Item = usize> {
    let hash_byte = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    let first_slot = (token.iter().fold(0x811c_9dc5, hash_byte) >> 8) as usize;
    (first_slot..first_slot + SLOT_COUNT).map(|slot| slot % SLOT_COUNT)
}

fn read_u24(table: &[u8], index: usize) -> usize {
    let [low, middle, high] = table.as_chunks().0[index];
    u32::from_le_bytes([low, middle, high, 0]) as usize
}
