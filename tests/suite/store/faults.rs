//! File operations that fail, and `gc` at any moment.

use super::*;

#[test]
fn any_file_operation_may_fail() {
    type Fault = fn(&Project, usize, &str) -> io::Result<()>;
    let once: Fault = |_, since, _| {
        if since == 0 {
            Err(io::Error::other("a fault"))
        } else {
            Ok(())
        }
    };
    let crash: Fault = |_, _, _| Err(io::Error::other("the process is gone"));
    let full_disk: Fault = |_, _, operation| match operation {
        "create" | "create_folder" | "write" | "append" | "link" | "symlink" | "sync" => {
            Err(io::ErrorKind::StorageFull.into())
        }
        _ => Ok(()),
    };
    let without_store = || {
        let project = chain();
        std::fs::remove_dir_all(project.path("cache")).unwrap();
        project
    };
    for fault in [once, crash, full_disk] {
        let operations = for_each_operation(without_store, fault, |project, store, case| {
            if run_with(project, store, 1).is_ok_and(|outcomes| outcomes == "rrr") {
                assert_whole(project, case);
            }
            assert!(open(project).verify().unwrap().is_clean(), "{case}");
            // This process lives on, so it has to do what the death of a real one would.
            std::fs::remove_dir_all(project.path("cache/v1/staging")).ok();
            assert!(!run(project).contains(['f', '-']), "{case}");
            assert_whole(project, case);
        });
        assert!(operations > 100);
    }
}

#[test]
fn gc_may_crash_at_any_file_operation() {
    let operations = for_each_operation(
        with_garbage,
        |_, _, _| Err(io::Error::other("the process is gone")),
        |project, store, case| {
            store.collect_garbage(&Drops::default(), false).ok();
            assert!(open(project).verify().unwrap().is_clean(), "{case}");
            open(project)
                .collect_garbage(&Drops::default(), false)
                .unwrap();
            assert_eq!(
                project.files("cache/v1/objects").len() + project.files("cache/v1/sweeps").len(),
                3,
                "{case}"
            );
        },
    );
    assert!(operations > 20);
}

#[test]
fn gc_may_run_before_any_file_operation_of_a_run() {
    let collect = |project: &Project, since, _: &str| {
        if since == 0 {
            open(project)
                .collect_garbage(
                    &Drops {
                        checkpoints: true,
                        ..Drops::default()
                    },
                    false,
                )
                .unwrap();
        }
        Ok(())
    };
    for prepare in [chain, with_garbage] {
        for_each_operation(prepare, collect, |project, store, case| {
            assert!(
                !run_with(project, store, 1).unwrap().contains(['f', '-']),
                "{case}"
            );
            assert_whole(project, case);
        });
    }
}

#[test]
fn a_run_may_revive_garbage_before_any_file_operation_of_gc() {
    let revive = |project: &Project, since, _: &str| {
        if since == 0 {
            assert!(!run(project).contains(['f', '-']));
            project.write("revived", "");
        }
        Ok(())
    };
    for_each_operation(with_garbage, revive, |project, store, case| {
        store.collect_garbage(&Drops::default(), false).unwrap();
        if project.path("revived").exists() {
            assert_whole(project, case);
            assert_eq!(run(project), "ccc", "{case}");
        }
    });
}
