use tercet::prelude::*;

fn handler() -> String {
    String::new()
}

fn main() {
    let _ = Router::new().tool("name", "Description", handler);
}
