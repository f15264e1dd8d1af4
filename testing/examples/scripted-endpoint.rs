//! Runs the scripted model endpoint for programs in other languages.
//!
//! It reads the script from the first line of stdin, prints the base URL and the API key, and
//! exits when stdin closes.

use std::io;

use tercet_testing::model::{API_KEY, ModelEndpoint};

fn main() -> io::Result<()> {
    let mut lines = io::stdin().lines();
    let script = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    let endpoint = ModelEndpoint::start(script);
    println!("{} {API_KEY}", endpoint.url());
    lines.for_each(drop);
    Ok(())
}
