use tercet::prelude::*;

async fn call_tool() -> Result<String, RpcError> {
    Err(RpcError::resource_not_found())
}

async fn read_resource() -> Result<String, ToolError> {
    Err(ToolError::new("failed"))
}

fn main() {
    let _ = Router::new().tool("name", "Description", call_tool);
    let _ = Router::new().resource("test://name", "Description", read_resource);
}
