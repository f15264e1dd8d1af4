use tercet::prelude::*;

struct Price;

async fn handler() -> Price {
    Price
}

fn main() {
    let _ = Router::new().tool("name", "Description", handler);
}
