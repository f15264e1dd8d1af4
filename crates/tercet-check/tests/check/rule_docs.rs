//! docs/reference/rules.md matches the metadata of each rule.

use tercet_check::rule;

#[test]
fn docs_list_each_rule_under_its_group() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/rules.md");
    let page = std::fs::read_to_string(path).unwrap().replace('\r', "");
    let mut rules = rule::ALL.iter();
    for section in page.split("\n## ").skip(1) {
        let mut entries = section.split("\n### ");
        let group = entries.next().unwrap().lines().next().unwrap().to_lowercase();
        for entry in entries {
            let rule = rules.next().unwrap_or_else(|| panic!("there is no such rule: {entry}"));
            let (name, severity) = (rule.name, rule.severity.as_str());
            let heading = format!("`{name}`\n\n**{severity}** · {}.\n", rule.summary);
            assert!(entry.starts_with(&heading), "expected {heading}but got {entry}");
            assert!(entry.contains(&format!("\nFix: {}\n", rule.fix)), "{name}: {}", rule.fix);
            assert_eq!(rule.group, group, "{name}");
        }
    }
    assert_eq!(rules.next(), None, "a rule has no entry");
}
