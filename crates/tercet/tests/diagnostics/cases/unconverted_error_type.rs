use tercet::prelude::*;

async fn handler() -> Result<String, std::io::Error> {
    std::fs::read_to_string("prices.txt")
}

fn main() {
    let _ = Router::new().tool("name", "Description", handler);
}
