//! Counts the tokens of text, in the o200k encoding.
//!
//! The text of a special token, such as `<|endoftext|>`, is counted as ordinary text.
//!
//! ```
//! assert_eq!(tercet_tokens::count_text("Hello, world"), 3);
//! assert_eq!(tercet_tokens::get_prefix("Hello, world", 2), "Hello,");
//! ```

mod o200k;
mod rank_table;

/// Counts the tokens in `text`.
pub fn count_text(text: &str) -> usize {
    o200k::split_pieces(text).map(o200k::count_piece_tokens).sum()
}

/// Returns whether `text` has at most `max_tokens`. Reads `text` only until the result is known.
pub fn fits_text(text: &str, max_tokens: usize) -> bool {
    // A token has at least one byte.
    text.len() <= max_tokens || RemainingTokens(max_tokens).try_spend(text)
}

/// Returns a prefix of `text` with at most `max_tokens`, which is all of `text` if that fits.
///
/// The time depends on `max_tokens`, and not on the length of `text`.
pub fn get_prefix(text: &str, max_tokens: usize) -> &str {
    let text = &text[..text.floor_char_boundary(max_tokens.saturating_mul(o200k::MAX_TOKEN_BYTES))];
    let (mut remaining, mut end) = (RemainingTokens(max_tokens), 0);
    for mut piece in o200k::split_pieces(text) {
        if remaining.try_spend(piece) {
            end += piece.len();
            continue;
        }
        // One piece can exceed the whole limit, as a long run of letters does.
        while !fits_text(piece, remaining.0) {
            piece = &piece[..piece.floor_char_boundary(piece.len() / 2)];
        }
        end += piece.len();
        break;
    }
    // The end of a prefix can be split into pieces differently from the same bytes within `text`.
    while !fits_text(&text[..end], max_tokens) {
        end = text.floor_char_boundary(end - 1);
    }
    &text[..end]
}

/// The unspent part of a token limit.
#[derive(Clone, Copy, Debug)]
pub struct RemainingTokens(pub usize);

impl RemainingTokens {
    /// Subtracts the tokens in `text`. If there are too many, subtracts none and returns `false`.
    pub fn try_spend(&mut self, text: &str) -> bool {
        if text.len() / o200k::MAX_TOKEN_BYTES > self.0 {
            return false;
        }
        let mut counts = o200k::split_pieces(text).map(o200k::count_piece_tokens);
        counts.try_fold(self.0, usize::checked_sub).map(|remaining| self.0 = remaining).is_some()
    }
}
