//! Examples taken from the manual's pages, for tests to run as they stand.

/// The fenced blocks, as their language and text.
pub fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

/// The blocks of one language under one heading.
#[track_caller]
pub fn examples<'a>(page: &'a str, heading: &str, language: &str) -> Vec<&'a str> {
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).expect(heading);
    blocks(section).into_iter().filter(|block| block.0 == language).map(|block| block.1).collect()
}

/// Keeps a generated file of `docs/` in step with the code.
#[track_caller]
pub fn assert_up_to_date(name: &str, generated: &str) {
    let path = format!("{}/docs/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("ENTITLED_REGENERATE").is_some() {
        std::fs::write(&path, generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "{name} is old; run with ENTITLED_REGENERATE=1");
}
