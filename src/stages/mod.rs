//! The kinds of stage: a file for each, with its parameters and the glue to the code that does the work.

mod agreement;
mod behavior;
mod checkpoints;
mod collect;
mod command;
mod correlate;
mod decompose;
mod dynamics;
mod effort;
mod estimate;
mod evidence;
pub mod facts;
mod function;
mod guests;
mod inputs;
mod load_dataset;
mod load_policy;
mod loading;
mod mdp_notation;
mod merge;
mod oracle;
mod parameters;
mod policies;
mod provenance;
mod report;
mod returns;
mod score;
mod select;
mod starts;
mod subset;
mod tabular;
mod task;
mod td3;
mod train;
mod verdict;

pub(crate) use inputs::{ESTIMATOR_FILE, POLICY_FILE};
pub(crate) use loading::value_function_in;
pub(crate) use policies::policy_in;

use crate::kind::Registration;

pub fn kinds() -> Vec<Registration> {
    vec![
        Registration::of::<task::OwnTask>(),
        Registration::of::<td3::Td3>(),
        Registration::of::<load_policy::LoadPolicy>(),
        Registration::of::<function::CallerFunction>(),
        Registration::of::<collect::Collect>(),
        Registration::of::<load_dataset::LoadDataset>(),
        Registration::of::<subset::Subset>(),
        Registration::of::<merge::Merge>(),
        Registration::of::<oracle::Oracle>(),
        Registration::of::<train::Train>(),
        Registration::of::<command::Command>(),
        Registration::of::<score::Score>(),
        Registration::of::<correlate::Correlate>(),
        Registration::of::<select::Select>(),
        Registration::of::<decompose::Decompose>(),
        Registration::of::<returns::Returns>(),
        Registration::of::<behavior::EstimateBehavior>(),
        Registration::of::<estimate::Estimate>(),
        Registration::of::<dynamics::LearnDynamics>(),
        Registration::of::<evidence::Evidence>(),
        Registration::of::<verdict::Verdict>(),
        Registration::of::<tabular::Tabular>(),
        Registration::of::<report::Report>(),
    ]
}
