//! The list of Gymnasium's MuJoCo tasks.

use std::fmt;

use super::physics::MUJOCO_VERSION;

/// Raise this when a change to `rules` or `mujoco_simulator` changes any observation, reward or termination.
const RULES_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Robot {
    HalfCheetah,
    Hopper,
    Walker2d,
    Ant,
    Humanoid,
    Swimmer,
    InvertedPendulum,
    InvertedDoublePendulum,
    HumanoidStandup,
    Reacher,
    Pusher,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V4 = 4,
    V5 = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RobotTask {
    pub(super) robot: Robot,
    pub(super) version: Version,
}

impl fmt::Display for RobotTask {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:?}-v{}", self.robot, self.version as u8)
    }
}

struct Entry {
    robot: Robot,
    xml: &'static str,
    /// In v4 and in v5.
    obs: [usize; 2],
    action: usize,
    frame_skip: usize,
    time_limit: usize,
    /// Roughly, to simulate one action.
    microseconds: f64,
}

macro_rules! model_file {
    ($name:literal) => {
        include_str!(concat!(env!("OUT_DIR"), "/", $name, ".xml"))
    };
}

macro_rules! entries {
    ($($robot:ident $file:literal $obs:tt $action:literal $frame_skip:literal $time_limit:literal $microseconds:literal;)*) => {
        &[$(Entry {
            robot: Robot::$robot,
            xml: model_file!($file),
            obs: $obs,
            action: $action,
            frame_skip: $frame_skip,
            time_limit: $time_limit,
            microseconds: $microseconds,
        }),*]
    };
}

static ENTRIES: &[Entry] = entries! {
    // robot               file                       obs        action  frame skip  time limit  µs
    HalfCheetah            "half_cheetah"             [17, 17]   6       5           1000        30.0;
    Hopper                 "hopper"                   [11, 11]   3       4           1000        65.0;
    Walker2d               "walker2d"                 [17, 17]   6       4           1000        90.0;
    Ant                    "ant"                      [27, 105]  8       5           1000        170.0;
    Humanoid               "humanoid"                 [376, 348] 17      5           1000        330.0;
    Swimmer                "swimmer"                  [8, 8]     2       4           1000        35.0;
    InvertedPendulum       "inverted_pendulum"        [4, 4]     1       2           1000        15.0;
    InvertedDoublePendulum "inverted_double_pendulum" [11, 9]    1       5           1000        30.0;
    HumanoidStandup        "humanoidstandup"          [376, 348] 17      5           1000        400.0;
    Reacher                "reacher"                  [11, 10]   2       2           50          20.0;
    Pusher                 "pusher_v5"                [23, 23]   7       5           100         35.0;
};

impl RobotTask {
    pub fn all() -> impl Iterator<Item = Self> {
        let tasks = ENTRIES.iter().flat_map(|entry| {
            [Version::V4, Version::V5].map(|version| Self {
                robot: entry.robot,
                version,
            })
        });
        // Gymnasium itself refuses Pusher-v4 on MuJoCo 3, where its object is lighter than air.
        tasks.filter(|task| (task.robot, task.version) != (Robot::Pusher, Version::V4))
    }

    fn entry(self) -> &'static Entry {
        ENTRIES
            .iter()
            .find(|entry| entry.robot == self.robot)
            .expect("every robot has an entry")
    }

    /// The widths of an observation and of an action.
    pub fn widths(self) -> (usize, usize) {
        let [in_v4, in_v5] = self.entry().obs;
        let obs = match self.version {
            Version::V4 => in_v4,
            Version::V5 => in_v5,
        };
        (obs, self.entry().action)
    }

    pub(super) fn frame_skip(self) -> usize {
        self.entry().frame_skip
    }

    pub fn time_limit(self) -> usize {
        self.entry().time_limit
    }

    /// Roughly how long one action takes to simulate.
    pub fn step_seconds(self) -> f64 {
        self.entry().microseconds * 1e-6
    }

    /// Everything that the task's transitions depend on.
    pub fn fingerprint(self) -> String {
        let model = blake3::hash(self.xml().as_bytes()).to_hex();
        format!(
            "{self}, rules {RULES_VERSION}, model {}, MuJoCo {MUJOCO_VERSION}",
            &model[..16]
        )
    }

    pub(super) fn xml(self) -> &'static str {
        if (self.robot, self.version) == (Robot::Walker2d, Version::V5) {
            model_file!("walker2d_v5")
        } else {
            self.entry().xml
        }
    }
}
