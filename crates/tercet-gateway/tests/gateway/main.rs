//! Tests of the gateway layers through their public API.

mod conformance;
mod extensions;
mod loop_detection;
mod merge;
mod namespaces;
mod pins;
mod resource_tools;
mod saved_catalog;
mod skills;
mod upstream;
