//! The `instructions` of `tercet.toml`.

use std::sync::Arc;

use tercet::{Middleware, Provider};

/// Returns `provider` with each of `texts` before its own instructions.
pub(crate) fn add_instructions(provider: Arc<dyn Provider>, texts: &[String]) -> Arc<dyn Provider> {
    if texts.is_empty() {
        return provider;
    }
    let text = Vec::from_iter(texts.iter().map(|text| text.trim())).join("\n\n");
    Arc::new(ConfiguredInstructions { provider, text })
}

struct ConfiguredInstructions {
    provider: Arc<dyn Provider>,
    text: String,
}

impl Middleware for ConfiguredInstructions {
    fn inner(&self) -> &dyn Provider {
        &*self.provider
    }

    fn on_instructions(&self) -> Option<String> {
        let others = self.provider.instructions().map_or_default(|text| format!("\n\n{text}"));
        Some(self.text.clone() + &others)
    }
}
