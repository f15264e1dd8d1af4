//! Loads every skill of the server at a URL with the official Rust client, which validates each
//! entry and verifies each digest. Prints the text of the files by URI, as JSON.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use rmcp::model::{
    GetSkillRequestParams, ProtocolVersion, ReadResourceRequestParams, ResourceContents,
    SkillResources, validate_skills,
};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt};
use rmcp::transport::StreamableHttpClientTransport;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).context("usage: rmcp-skills URL")?;
    let preferred_versions = vec![ProtocolVersion::LATEST];
    let mode = ClientLifecycleMode::Auto { preferred_versions, legacy_version: None };
    let client = ().serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url), mode).await?;
    let info = client.peer_info().context("not connected")?;
    ensure!(info.capabilities.supports_skills(), "the server does not declare Skills");

    let (skills, mut texts) = (client.list_all_skills().await?, BTreeMap::new());
    validate_skills(&skills)?;
    for skill in skills {
        let fetched = client.get_skill(GetSkillRequestParams::new(&skill.uri)).await?.skill;
        ensure!(fetched == skill, "`skills/get` differs from `skills/list` for {}", skill.uri);
        let SkillResources::Files(files) = skill.resources else {
            bail!("{} is dynamic", skill.uri)
        };
        for file in files {
            let result = client.read_resource(ReadResourceRequestParams::new(&file.uri)).await?;
            let [ResourceContents::TextResourceContents { text, .. }] = &result.contents[..] else {
                bail!("{} is not one text", file.uri)
            };
            file.verify(text.as_bytes())?;
            texts.insert(file.uri, text.clone());
        }
    }
    client.cancel().await?;
    println!("{}", serde_json::to_string(&texts)?);
    Ok(())
}
