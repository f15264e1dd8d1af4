//! Complete exchanges, compared byte for byte. `>` marks the client's lines, `<` the server's.

use tercet::prelude::*;

use crate::support::*;

async fn replay_transcript(transcript: &str) {
    let read_constant = async |Vars::<String>(name)| match &*name {
        "pi" => Ok("3.14"),
        _ => Err(RpcError::resource_not_found()),
    };
    let clear = async |input: Input| input.confirm("sure", "Clear?").await.to_string();
    let router =
        create_basic_router().resource_template("maths://{name}", "A constant", read_constant);
    let mut peer = build_server(router.prompt("clear", "Clear", clear)).in_memory().unwrap();
    for line in transcript.lines().filter(|line| !line.is_empty()) {
        match line.split_at(2) {
            ("> ", message) => peer.send(message).await.unwrap(),
            ("< ", message) => {
                assert_eq!(with_timeout(peer.receive()).await.unwrap().unwrap(), message)
            }
            _ => panic!("not a line of a transcript: {line}"),
        }
    }
    peer.close().await.unwrap();
    assert_eq!(peer.receive().await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn transcript_of_2026_07_28_matches() {
    replay_transcript(include_str!("transcripts/2026-07-28.txt")).await;
}

#[tokio::test(start_paused = true)]
async fn transcript_of_2025_11_25_matches() {
    replay_transcript(include_str!("transcripts/2025-11-25.txt")).await;
}
