//! Runs one turn against `URL KEY`, and prints the answer and the CPU time that the turn took.

use std::env;

use cpu_time::ProcessTime;
use tercet::prelude::*;
use tercet_host::{Conversation, Model, Options, Unattended};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Echo {
    text: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, key] = &Vec::from_iter(env::args())[..] else { return Err("pass URL KEY".into()) };
    let model = Model::named("anthropic:test").base_url(url).key(key).build()?;
    let echo = async |Args(Echo { text }): Args<Echo>| text;
    let tools = Router::new().add_tool(Tool::new("echo", "Returns its text.").read_only(), echo);
    let mut options = Options::default();
    options.max_turns = usize::MAX;
    let mut conversation = Conversation::start(model, tools.build()?, options).await?;

    conversation.say("Warm up", &Unattended).await?;
    conversation.clear();
    let start = ProcessTime::now();
    let answer = conversation.say("Go", &Unattended).await?;
    println!("{} {}", answer.text, start.elapsed().as_secs_f64());
    Ok(())
}
