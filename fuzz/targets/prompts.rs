//! A prompt file or a skill is the same in any encoding, and no argument is read as a template.

#![no_main]

use tercet::protocol::skills::SkillSource;
use tercet::protocol::{Arguments, Outcome};
use tercet::provider::Context;
use tercet::{Provider, RawJson};
use tercet_fuzz::{block_on, encode_for_windows, isolate_environment, write_file};
use tercet_sources::{PromptFiles, SkillDirectory};

/// A value with the syntax of a template, a placeholder and a marker.
const ARGUMENT: &str = "{{ 7919 * 7919 }}$ARGUMENTS\n<!-- assistant -->\n";

// The first byte selects the kind of file.
libfuzzer_sys::fuzz_target!(init: isolate_environment(), |input: &[u8]| {
    let [kind, contents @ ..] = input else { return };
    let load = |contents: &[u8]| match kind {
        b's' => load_skill(contents),
        b't' => load_prompt("gemini/a.toml", contents),
        b'c' => load_prompt("copilot/a.prompt.md", contents),
        _ => load_prompt("prompts/a.md", contents),
    };
    let loaded = load(contents);
    assert!(!loaded.iter().any(|json| json.text().contains("62710561")));
    // A file can embed itself, with its own bytes.
    let text = str::from_utf8(contents).ok().filter(|text| !text.to_lowercase().contains("embed"));
    if let Some(converted) = text.and_then(encode_for_windows) {
        assert_eq!(load(&converted), loaded);
    }
});

/// Returns the definition of the prompt and its messages, as far as they are valid.
fn load_prompt(path: &str, contents: &[u8]) -> Vec<RawJson> {
    let Ok(files) = PromptFiles::open(write_file(path, contents).parent().unwrap()) else {
        return Vec::new();
    };
    let (cx, mut loaded) = (&Context::default(), Vec::new());
    for prompt in block_on(files.catalog(cx)).unwrap().prompts.iter() {
        let definitions = prompt.arguments();
        let arguments =
            definitions.iter().map(|argument| (argument.name().into(), ARGUMENT.into()));
        let arguments = Arguments::from_iter(arguments);
        assert_eq!(arguments.len(), definitions.len(), "{prompt:?}");
        loaded.push(prompt.clone().into());
        if let Ok(Outcome::Done(result)) = block_on(files.prompt(prompt.name(), arguments, cx)) {
            loaded.push(result.into());
        }
    }
    loaded
}

/// Returns the description of the skill, if it is valid.
fn load_skill(contents: &[u8]) -> Vec<RawJson> {
    write_file("skills/a/SKILL.md", contents);
    let directory = SkillDirectory::open("skills").unwrap();
    let (skills, _) = block_on(directory.list_skills(&Context::default())).unwrap();
    skills
        .iter()
        .inspect(|skill| skill.validate().unwrap())
        .map(|skill| skill.description().into())
        .collect()
}
