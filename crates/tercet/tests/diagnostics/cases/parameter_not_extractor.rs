use tercet::prelude::*;

async fn handler(text: String) -> String {
    text
}

fn main() {
    let _ = Router::new().tool("name", "Description", handler);
}
