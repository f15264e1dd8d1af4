//! Generates the o200k rank table, which the crate embeds and reads in place.
//!
//! Building the table at run time, as tokenizer crates do, would dominate start-up time and memory.

use std::error::Error;
use std::fs;
use std::path::PathBuf;

#[expect(dead_code, reason = "only the crate reads the table")]
#[path = "src/rank_table.rs"]
mod rank_table;

use rank_table::{EMPTY_SLOT, SLOT_COUNT, probe_slots};

/// Special tokens have higher ranks.
const ORDINARY_TOKEN_COUNT: u32 = 199_998;

fn main() -> Result<(), Box<dyn Error>> {
    let o200k = tiktoken_rs::o200k_base()?;
    let (mut tokens, mut offsets, mut slots) = (Vec::new(), vec![0], vec![EMPTY_SLOT; SLOT_COUNT]);
    for rank in 0..ORDINARY_TOKEN_COUNT {
        let token = o200k.decode_bytes(&[rank])?;
        let free_slot = probe_slots(&token).find(|&slot| slots[slot] == EMPTY_SLOT);
        slots[free_slot.ok_or("the rank table has no free slot")?] = rank as usize;
        tokens.extend(token);
        offsets.push(tokens.len());
    }

    let encode_u24 = |numbers: Vec<usize>| -> Vec<u8> {
        numbers.iter().flat_map(|number| number.to_le_bytes().into_iter().take(3)).collect()
    };
    let pattern = tiktoken_rs::O200K_BASE_PAT_STR.replace(r"|\s+(?!\S)", "");
    let output_directory = PathBuf::from(std::env::var("OUT_DIR")?);
    fs::write(output_directory.join("tokens"), tokens)?;
    fs::write(output_directory.join("offsets"), encode_u24(offsets))?;
    fs::write(output_directory.join("slots"), encode_u24(slots))?;
    fs::write(output_directory.join("pattern"), pattern)?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
