//! Inputs that are large enough to take the paths with several threads, blocks and row groups.

use std::fmt::Write;

use trustbell::formats::Metadata;
use trustbell::formats::table::{self, Cell};
use trustbell::formats::table_writer::TableWriter;

use crate::support::{Project, STUDY, assert_contains, edited};

#[test]
fn row_groups_from_several_threads_give_the_bytes_of_parquets_own_writer() {
    let metadata = Metadata::from([("key".into(), "value".into())]);
    for rows in [0, 5, 16_384, 70_001] {
        let whole = table::batch([
            ("number", Cell::array((0..rows).map(|row| row as f64 / 3.0))),
            ("text", Cell::array((0..rows).map(|row| format!("{row}")))),
        ])
        .unwrap();
        let mut expected = Vec::new();
        let mut found = Vec::new();
        let mut plain = table::writer(whole.schema(), &metadata, &mut expected).unwrap();
        let mut threaded = TableWriter::new(whole.schema(), &metadata, &mut found).unwrap();
        for first in (0..rows).step_by(1000) {
            let batch = whole.slice(first, 1000.min(rows - first));
            plain.write(&batch).unwrap();
            threaded.write(batch).unwrap();
        }
        plain.close().unwrap();
        threaded.finish(Metadata::new()).unwrap();
        assert!(found == expected, "{rows} rows");
    }
}

#[test]
fn a_long_csv_keeps_every_value_and_names_a_late_mistake() {
    const ROWS: usize = 270_000;
    let mut text = String::from("obs_0,obs_1,action,reward,terminal,truncated\n");
    for row in 0..ROWS {
        let step = row % 100;
        let terminal = u8::from(step == 99);
        writeln!(text, "{step}.5,{},0.25,{row},{terminal},0", row / 100).unwrap();
    }
    let project = Project::new("stages:\n  data:\n    load_dataset: {path: logs.csv}\n");
    project.write("logs.csv", &text);
    project.run("");
    let transitions = project.transitions("data");
    assert_eq!(transitions.len(), ROWS);
    for (row, transition) in transitions.iter().enumerate() {
        assert_eq!(
            transition.obs,
            [(row % 100) as f32 + 0.5, (row / 100) as f32]
        );
        assert_eq!(transition.reward, row as f64);
    }

    project.write("logs.csv", edited(&text, ",0.25,265000,", ",0.25,much,"));
    assert_contains(
        &project.expect(1, "run study.yaml"),
        &["`reward` in row 265000 (line 265002) is `much`"],
    );
}

#[test]
fn of_several_refusals_the_first_in_the_manifest_is_shown() {
    // `q` is refused only for the second dataset, and `scores` for every one.
    let study = edited(STUDY, "algorithm: [brm, fqe]", "algorithm: [mc]");
    let study = edited(&study, "horizon: 50", "horizon: 50, gamma: 0.5");
    let message = Project::new(&study).expect(2, "check study.yaml");
    assert_contains(
        &message,
        &["q [noise=0.3, algorithm=mc, seed=0]", "off-policy"],
    );
}
