//! One test binary, with a module per topic.

mod cache;
mod commands;
mod crashes;
mod estimators;
mod experiments;
mod generated;
mod golden;
mod manifests;
mod networks;
mod refusals;
mod simulator;
mod stages;
mod store;
mod support;
