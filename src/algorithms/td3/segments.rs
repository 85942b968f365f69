//! TD3's checkpoint. A replay buffer takes gigabytes, so it is saved in segments, each of them once.

use anyhow::Result;

use super::replay::Replay;
use crate::algorithms::trainer::Checkpoints;
use crate::formats::tensors::TensorFile;

const SEGMENT: usize = 4096;
const STATE_PART: &str = "td3";

fn segment_part(index: usize) -> String {
    format!("replay-{index}")
}

/// Saves `state` and the buffer after `steps` steps. The last checkpoint was after `saved_steps`.
pub fn save(
    checkpoints: &dyn Checkpoints,
    mut state: TensorFile,
    replay: &Replay,
    steps: usize,
    saved_steps: usize,
) -> Result<()> {
    let held = replay.held(steps);
    let put_segment = |file: &mut TensorFile, index: usize| {
        let start = held.start.max(index * SEGMENT);
        let end = held.end.min((index + 1) * SEGMENT);
        file.set_field("replay_start", start);
        file.put_list("replay", &replay.read(start..end));
    };
    for index in held.start.max(saved_steps) / SEGMENT..held.end / SEGMENT {
        let mut file = TensorFile::default();
        put_segment(&mut file, index);
        checkpoints.save(&segment_part(index), &file)?;
    }
    // The unfinished segment goes with the state, and old ones go only once no state needs them.
    put_segment(&mut state, held.end / SEGMENT);
    state.set_field("steps", steps);
    checkpoints.save(STATE_PART, &state)?;
    for index in replay.held(saved_steps).start / SEGMENT..held.start / SEGMENT {
        checkpoints.remove(&segment_part(index))?;
    }
    Ok(())
}

/// Fills `replay` and returns the state, unless some part is missing.
pub fn load(checkpoints: &dyn Checkpoints, replay: &mut Replay) -> Result<Option<TensorFile>> {
    let Some(state) = checkpoints.load(STATE_PART)? else {
        return Ok(None);
    };
    let held = replay.held(state.field("steps")?);
    for index in held.start / SEGMENT..held.end / SEGMENT {
        let Some(file) = checkpoints.load(&segment_part(index))? else {
            return Ok(None);
        };
        let start = file.field("replay_start")?;
        // A run beside this one may have saved the segment later, when it held less of it.
        if start > held.start.max(index * SEGMENT) {
            return Ok(None);
        }
        replay.write(start, &file.values("replay")?);
    }
    replay.write(state.field("replay_start")?, &state.values("replay")?);
    checkpoints.resumed_at(held.end);
    Ok(Some(state))
}
