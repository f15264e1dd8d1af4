use tercet::prelude::*;
use tercet_host::{Conversation, Model, Options, Unattended};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Add { a: i32, b: i32 }

async fn add(Args(Add { a, b }): Args<Add>) -> String {
    (i64::from(a) + i64::from(b)).to_string()
}

async fn ask(model: Model) -> Result<String, Box<dyn std::error::Error>> {
    let tools = Router::new().add_tool(Tool::new("add", "Add two integers").read_only(), add);
    let mut conversation = Conversation::start(model, tools.build()?, Options::default()).await?;
    Ok(conversation.say("What is 19 + 23?", &Unattended).await?.text)
}
