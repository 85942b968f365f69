//! What the hardware and MuJoCo allow, for `compare.py`.
//!
//! `limits fma [KERNELS]` prints a core's peak in GFLOP/s. `limits step TASK TRANSITIONS` prints the seconds that
//! bare `mj_step` takes over the very steps of a dataset.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use mujoco_rs::wrappers::mj_data::MjData;
use trustbell::formats::transitions;
use trustbell::nn::{Isa, fused};
use trustbell::sim::Task;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    let figure = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["fma"] => peak(Isa::best()),
        ["fma", name] => peak(
            Isa::available()
                .into_iter()
                .find(|isa| isa.name() == name)
                .context("this CPU lacks those kernels")?,
        ),
        ["step", task, dataset] => bare_steps(Task::named(task)?, Path::new(dataset))?,
        _ => bail!("usage: limits fma [KERNELS] | limits step TASK TRANSITIONS"),
    };
    println!("{figure}");
    Ok(())
}

fn peak(isa: Isa) -> f64 {
    const MULTIPLY_ADDS: usize = 20_000_000_000;
    let start = Instant::now();
    fused::multiply_add_loop(isa, MULTIPLY_ADDS);
    2.0 * MULTIPLY_ADDS as f64 / start.elapsed().as_secs_f64() / 1e9
}

fn bare_steps(task: Task, dataset: &Path) -> Result<f64> {
    let (model, mut rows) = (task.compile()?, Vec::new());
    transitions::read(dataset, |row| {
        rows.push((
            row.action.clone(),
            (row.step == 0).then(|| row.state.clone()),
        ));
        Ok(())
    })?;
    let model = model.mujoco().context("it is no MuJoCo task")?;
    let mut data = MjData::new(model.mujoco.clone());
    let (positions, velocities) = (data.qpos().len(), data.qvel().len());
    let start = Instant::now();
    for (action, start_state) in &rows {
        if let Some(state) = start_state {
            data.qpos_mut().copy_from_slice(&state[..positions]);
            data.qvel_mut()
                .copy_from_slice(&state[positions..][..velocities]);
            data.qacc_warmstart_mut()
                .copy_from_slice(&state[positions + velocities..][..velocities]);
        }
        data.ctrl_mut()
            .iter_mut()
            .zip(action)
            .for_each(|(control, &value)| *control = value.into());
        (0..model.frame_skip).for_each(|_| data.step());
    }
    Ok(start.elapsed().as_secs_f64())
}
