//! The static rules, which need no request: one module per group, and one per large rule.

mod deprecation;
mod design;
mod guidance;
pub(crate) mod mutation;
mod portability;
mod similarity;
mod specification;
pub(crate) mod trust;

use crate::finding::{Finding, ItemKind};
use crate::server::Server;

/// Applies every static rule except those on trust and capabilities, which have their own threads.
pub(crate) fn check_servers(servers: &[Server]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for server in servers {
        specification::check_server(server, &mut findings);
        portability::check_server(server, &mut findings);
        design::check_server(server, &mut findings);
        findings.extend(server.iter_kind(ItemKind::Tool).filter_map(mutation::check_tool));
        findings.extend(server.iter_tools().filter_map(deprecation::check_tool));
    }
    specification::check_name_collisions(servers, &mut findings);
    findings.extend(portability::check_tool_count(servers));
    similarity::check_servers(servers, &mut findings);
    guidance::check_servers(servers, &mut findings);
    findings
}
