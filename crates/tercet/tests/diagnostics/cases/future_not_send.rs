use tercet::prelude::*;

async fn handler() -> String {
    let count = std::rc::Rc::new(1);
    std::future::ready(()).await;
    count.to_string()
}

fn main() {
    let _ = Router::new().tool("name", "Description", handler);
}
