//! Snapshots of the compiler's diagnostics for invalid handlers. `TRYBUILD=overwrite` updates them.

#[test]
fn invalid_handlers_have_the_expected_diagnostics() {
    trybuild::TestCases::new().compile_fail("tests/diagnostics/cases/*.rs");
}
