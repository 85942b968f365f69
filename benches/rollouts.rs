//! Times a policy's episodes in one learned model, for `compare.py`. A stage would time FQE with them.
//!
//! `rollouts MANIFEST EPISODES STEPS` prints the seconds. The manifest has run, and has the stages `policy`, `logs`
//! and `models`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, bail};
use trustbell::algorithms::dynamics::{Dynamics, MemberEnv, Noise};
use trustbell::domain::Rollout;
use trustbell::formats::tensors::TensorFile;
use trustbell::formats::transitions::read_logs;
use trustbell::random::Streams;
use trustbell::study::{Options, Study};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [manifest, episodes, steps] = &arguments[..] else {
        bail!("usage: rollouts MANIFEST EPISODES STEPS");
    };
    let kinds = trustbell::stages::kinds();
    let study = Study::open(Path::new(manifest), &Options::default(), &kinds)?;
    let path = |stage, file| anyhow::Ok(study.files(stage, file, &[])?.only()?.1);
    let (policy, _) = study.policy("policy", &[])?;
    let logs = read_logs(&path("logs", "transitions.parquet")?)?;
    let model =
        Dynamics::from_tensors(&TensorFile::read(&path("models", "dynamics.safetensors")?)?)?;
    let firsts = (0..logs.rows()).filter(|&row| logs.step[row] == 0);
    let starts: Vec<_> = firsts.cycle().take(episodes.parse()?).collect();
    let (obs, _) = logs.obs_and_actions(&starts);

    let start = Instant::now();
    let env = MemberEnv::new(&model, 0, Noise::Task);
    let mut rollout = Rollout::new(env, &*policy, obs, Streams::new("benchmark", &[]).stream(0))?;
    for _ in 0..steps.parse()? {
        rollout.step()?;
    }
    println!("{}", start.elapsed().as_secs_f64());
    Ok(())
}
