//! One test binary, with a module per topic.

mod advice;
mod cache;
mod commands;
mod crashes;
mod estimators;
mod experiments;
mod generated;
mod golden;
mod linear;
mod logged_states;
mod manifests;
mod networks;
mod policies;
mod programs;
mod quantities;
mod refusals;
mod reports;
mod results;
mod simulator;
mod stacks;
mod stages;
mod store;
mod study;
mod support;
mod tasks;
mod theory;
