//! The parts of a logged step, and the names that they usually go by.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    Obs,
    Action,
    Reward,
    NextObs,
    Terminal,
    Truncated,
    /// The episode ends here, for either reason.
    Done,
    Episode,
    Step,
    NextAction,
    BehaviorLogp,
    BehaviorProbability,
    Qpos,
    Qvel,
}

impl Field {
    pub const ALL: [Self; 14] = [
        Self::Obs,
        Self::Action,
        Self::Reward,
        Self::NextObs,
        Self::Terminal,
        Self::Truncated,
        Self::Done,
        Self::Episode,
        Self::Step,
        Self::NextAction,
        Self::BehaviorLogp,
        Self::BehaviorProbability,
        Self::Qpos,
        Self::Qvel,
    ];
    pub const FLAGS: [Self; 3] = [Self::Terminal, Self::Truncated, Self::Done];

    /// Our own comes first.
    #[rustfmt::skip]
    pub fn usual_names(self) -> &'static [&'static str] {
        match self {
            Self::Obs => &["obs", "observation", "observations", "state", "states"],
            Self::Action => &["action", "actions", "act"],
            Self::Reward => &["reward", "rewards", "rew"],
            Self::NextObs => &[
                "next_obs", "next_observation", "next_observations", "next_state", "next_states", "obs_next",
            ],
            Self::Terminal => &["terminal", "terminals", "terminated", "termination", "terminations"],
            Self::Truncated => &["truncated", "truncation", "truncations", "timeout", "timeouts"],
            Self::Done => &["done", "dones", "episode_terminals"],
            Self::Episode => &["episode", "episodes", "episode_id"],
            Self::Step => &["step"],
            Self::NextAction => &["next_action"],
            Self::BehaviorLogp => &["behavior_logp"],
            Self::BehaviorProbability => &[
                "behavior_probability", "behavior_prob", "behaviour_probability", "behaviour_prob", "action_probability",
                "action_prob", "pscore", "propensity", "propensity_score",
            ],
            Self::Qpos => &["qpos", "infos/qpos"],
            Self::Qvel => &["qvel", "infos/qvel"],
        }
    }

    pub fn name(self) -> &'static str {
        self.usual_names()[0]
    }

    pub fn is_vector(self) -> bool {
        matches!(
            self,
            Self::Obs | Self::Action | Self::NextObs | Self::NextAction | Self::Qpos | Self::Qvel
        )
    }
}
