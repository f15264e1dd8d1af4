//! What each server can do, and the rules on dangerous capabilities and their combination.

mod inference;

use std::collections::BTreeMap;

use serde::Serialize;
use tercet::RawJson;

use self::inference::{Evidence, infer_capabilities};
use crate::finding::{Finding, format_names, quote_text};
use crate::rule::{self, Rule};
use crate::server::{Definition, Server};

/// Something that a tool lets a model do, as inferred from the tool's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Capability {
    /// Runs code or commands that the model writes.
    RunsCode,
    /// Returns environment variables.
    ReadsEnvironment,
    /// Reads files or directories.
    ReadsFiles,
    /// Has a side effect.
    Writes,
    /// Makes network requests.
    ReachesNetwork,
    /// Returns data that is usually not public.
    ReadsPrivateData,
    /// Returns text that a third party can write.
    ReadsUntrustedContent,
    /// Sends text of the model's choice to a third party.
    SendsData,
}

impl Capability {
    /// Returns a verb phrase, such as `runs code`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RunsCode => "runs code",
            Self::ReadsEnvironment => "reads the environment",
            Self::ReadsFiles => "reads files",
            Self::Writes => "writes",
            Self::ReachesNetwork => "reaches the network",
            Self::ReadsPrivateData => "reads private data",
            Self::ReadsUntrustedContent => "reads untrusted content",
            Self::SendsData => "sends data out",
        }
    }
}

/// The capabilities of one server.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ServerCapabilities {
    /// The server's label.
    pub server: String,
    /// The names of the tools that have each capability, those with the clearest evidence first.
    /// A capability that no tool has is absent.
    pub tools: BTreeMap<Capability, Vec<String>>,
}

/// The three capabilities that together let injected text steal data.
const EXFILTRATION_STEPS: [(Capability, &str); 3] = [
    (Capability::ReadsUntrustedContent, "Untrusted content enters through"),
    (Capability::ReadsPrivateData, "Private data is read by"),
    (Capability::SendsData, "Data can leave through"),
];

/// Summarizes each of `servers` that has tools, and applies the rules on capabilities.
pub(crate) fn check_servers(servers: &[Server]) -> (Vec<ServerCapabilities>, Vec<Finding>) {
    let (mut summaries, mut all_tools, mut findings) = (Vec::new(), Vec::new(), Vec::new());
    for server in servers.iter().filter(|server| server.iter_tools().next().is_some()) {
        let mut entries = Vec::new();
        for tool in server.iter_tools() {
            for (capability, evidence) in infer_capabilities(tool) {
                findings.extend(check_capability(tool, capability));
                entries.push((evidence, capability, &*tool.name));
            }
        }
        all_tools.extend_from_slice(&entries);
        let tools = group_by_capability(entries).into_iter();
        let tools = tools.map(|(key, names)| (key, names.into_iter().map(Into::into).collect()));
        summaries
            .push(ServerCapabilities { server: server.label().into(), tools: tools.collect() });
    }
    findings.extend(check_exfiltration(&group_by_capability(all_tools)));
    (summaries, findings)
}

fn group_by_capability(
    mut entries: Vec<(Evidence, Capability, &str)>,
) -> BTreeMap<Capability, Vec<&str>> {
    entries.sort_by_key(|(evidence, ..)| *evidence);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (_, capability, name) in entries {
        groups.entry(capability).or_default().push(name);
    }
    groups
}

fn check_capability(tool: &Definition, capability: Capability) -> Option<Finding> {
    let (rule, action): (&Rule, _) = match capability {
        Capability::RunsCode => (&rule::RUNS_CODE, "It runs code that the model writes"),
        Capability::ReadsEnvironment => (&rule::READS_ENVIRONMENT, "It reads the environment"),
        _ => return None,
    };
    let message = match (inference::find_code_parameter(tool), tool.first_sentence()) {
        (Some(name), _) if capability == Capability::RunsCode => {
            format!("{action}, from the parameter {}", format_names(&[name]))
        }
        (_, "") => action.into(),
        (_, sentence) => format!("{action}: {}", quote_text(sentence)),
    };
    Some(tool.build_finding(rule, message))
}

/// Reports a set-up that has all [`EXFILTRATION_STEPS`]. A waiver expires when their tools change.
fn check_exfiltration(tools: &BTreeMap<Capability, Vec<&str>>) -> Option<Finding> {
    let (mut sentences, mut subject) = (Vec::new(), Vec::new());
    for (capability, phrase) in EXFILTRATION_STEPS {
        let mut names = tools.get(&capability)?.clone();
        sentences.push(format!("{phrase} {}", format_names(&names)));
        names.sort_unstable();
        subject.push(RawJson::from_iter(names));
    }
    let finding = Finding::for_all_sources(&rule::EXFILTRATION_PATH, sentences.join(". "));
    Some(Finding { subject: RawJson::from_iter(subject), ..finding })
}
