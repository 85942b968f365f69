//! The kinds of stage: a file for each, with its parameters and the glue to the code that does the work.

mod collect;
mod correlate;
mod inputs;
mod load_policy;
mod oracle;
mod parameters;
mod report;
mod returns;
mod score;
mod subset;
mod tabular;
mod td3;
mod train;

use crate::kind::Registration;

pub fn kinds() -> Vec<Registration> {
    vec![
        Registration::of::<td3::Td3>(),
        Registration::of::<load_policy::LoadPolicy>(),
        Registration::of::<collect::Collect>(),
        Registration::of::<subset::Subset>(),
        Registration::of::<oracle::Oracle>(),
        Registration::of::<train::Train>(),
        Registration::of::<score::Score>(),
        Registration::of::<correlate::Correlate>(),
        Registration::of::<returns::Returns>(),
        Registration::of::<tabular::Tabular>(),
        Registration::of::<report::Report>(),
    ]
}
