//! Tests of the module `eval`, against the scripted model endpoint.

mod cases;
mod generate;
mod runs;
mod scoring;
mod support;
