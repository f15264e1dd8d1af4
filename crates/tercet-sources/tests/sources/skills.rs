//! The pages of resources of a large directory of skills.

use std::collections::BTreeSet;

use tercet::Provider;
use tercet::provider::Context;
use tercet_sources::SkillDirectory;
use tercet_testing::TestDirectory;

#[tokio::test]
async fn pages_list_each_file_once_in_uri_order() {
    // The files of `a-b` sort before those of `a`, and the first page is full within `d`.
    let mut files = Vec::new();
    for path in ["a", "a-b", "b", "c", "d", "d/e", "f"] {
        let name = path.rsplit('/').next().unwrap();
        files.push((
            format!("{path}/SKILL.md"),
            format!("---\nname: {name}\ndescription: {name}\n---\n"),
        ));
        let file_count = if path == "d/e" { 1 } else { 450 };
        files.extend((0..file_count).map(|index| (format!("{path}/{index}.md"), String::new())));
    }
    let directory = TestDirectory::with_files(&Vec::from_iter(
        files.iter().map(|(path, text)| (&**path, &**text)),
    ));
    let skills = SkillDirectory::open(directory.path("")).unwrap();

    let cx = &Context::default();
    let first = skills.resources(None, cx).await.unwrap();
    let second = skills.resources(Some(&first.next_cursor.unwrap()), cx).await.unwrap();
    assert_eq!(second.next_cursor, None);
    let resources = [first.resources, second.resources].concat();
    let expected = BTreeSet::from_iter(files.iter().map(|(path, _)| format!("skill://{path}")));
    assert!(resources.iter().map(|resource| resource.uri()).eq(&expected));
    assert_eq!(resources.iter().filter(|resource| resource.description().is_some()).count(), 7);
}
