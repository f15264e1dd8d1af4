//! A server on stdio with a tool, a resource template and a prompt.
//!
//! Run it with `cargo run --example server`.

use std::collections::BTreeMap;
use std::sync::Arc;

use tercet::prelude::*;

/// The price of each product, in cents.
type Prices = Arc<BTreeMap<&'static str, u32>>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The product's name
    product: String,
    /// How many to buy
    #[schemars(range(min = 1))]
    quantity: u32,
}

#[derive(serde::Serialize, schemars::JsonSchema)]
struct Quote {
    cents: u64,
}

async fn quote_order(
    Args(order): Args<Order>,
    State(prices): State<Prices>,
) -> Result<Json<Quote>, ToolError> {
    let price = prices.get(&*order.product).or_tool_error("The shop sells only tea and coffee.")?;
    Ok(Json(Quote { cents: u64::from(*price) * u64::from(order.quantity) }))
}

async fn read_product(
    Vars(name): Vars<String>,
    State(prices): State<Prices>,
) -> Result<String, RpcError> {
    let price = prices.get(&*name).ok_or_else(RpcError::resource_not_found)?;
    Ok(format!("{name} costs {price} cents."))
}

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    Server::new("shop", "1.0.0")
        .instructions("All prices are in cents.")
        .state(Prices::new([("tea", 250), ("coffee", 400)].into()))
        .tool("quote_order", "Price an order. Use it before buying.", quote_order)
        .resource_template("shop://products/{name}", "One product", read_product)
        .prompt("compare", "Compare the products", async || "Is tea or coffee cheaper?")
        .serve_stdio()
        .await
}
