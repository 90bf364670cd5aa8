//! How the example `gpu_check` chooses, runs and reports its checks. Shell commands stand in for them.
#![cfg(unix)]

#[path = "../examples/gpu_check/children.rs"]
mod children;
#[path = "../examples/gpu_check/list.rs"]
mod list;
#[path = "../examples/gpu_check/race.rs"]
mod race;

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

use children::Verdict::{self, Failed, Passed, Stopped};
use children::{Finished, Limits, run_all};

const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_millis(300);

fn verdicts(
    lines: &[&str],
    jobs: usize,
    [all, each]: [Duration; 2],
    log: &mut dyn Write,
) -> Vec<Verdict> {
    let shell = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]);
        shell
    };
    let names: Vec<String> = lines.iter().map(|&line| line.into()).collect();
    let limits = Limits { jobs, deadline: Instant::now() + all, each };
    run_all(&names, &shell, limits, log).unwrap().iter().map(|own| own.verdict).collect()
}

#[test]
fn a_crash_spoils_no_other_check() {
    let (lines, mut log) = (["kill -KILL $$", "echo wrong >&2; exit 1", "echo right"], Vec::new());
    assert_eq!(verdicts(&lines, 1, [LONG; 2], &mut log), [Failed, Failed, Passed]);
    let log = String::from_utf8(log).unwrap();
    for said in ["signal: 9", "\n    wrong\n", "\n    right\n"] {
        assert!(log.contains(said), "{log}");
    }
}

#[test]
fn a_result_is_printed_while_other_checks_still_run() {
    let mut log = tempfile::NamedTempFile::new().unwrap();
    let waiting = format!("until grep -q ^ok '{}'; do sleep 0.01; done", log.path().display());
    let limits = [Duration::from_secs(60); 2];
    assert_eq!(verdicts(&[&waiting, "true"], 2, limits, &mut log), [Passed, Passed]);
}

#[test]
fn a_hang_costs_its_own_time_and_the_budget_ends_everything() {
    let (lines, log) = (["exec sleep 3600"; 2], &mut Vec::new());
    assert_eq!(verdicts(&lines, 1, [LONG, SHORT], log), [Stopped, Stopped]);
    assert!(matches!(verdicts(&lines, 1, [SHORT, LONG], log)[..], [Stopped] | []));
    assert_eq!(verdicts(&["true"], 1, [Duration::ZERO, LONG], log), []);
}

fn stages(filters: &str) -> Result<Vec<list::Stage>, String> {
    list::stages(&Vec::from_iter(filters.split_whitespace().map(String::from)))
}

#[test]
fn the_simplest_checks_come_first_and_timed_ones_run_alone() {
    let all = stages("").unwrap();
    assert_eq!(
        Vec::from_iter(all.iter().map(|stage| (stage.part, stage.alone))),
        [("start", true), ("sample", false), ("alone", true), ("suite", false), ("pytorch", true)]
    );
    assert_eq!(all[0].names[0], "start/driver");
    assert_eq!(all[3].names.len(), seafan_suite::CASES.len());
}

#[test]
fn filters_pick_parts_and_names() {
    let names =
        |filters| Vec::from_iter(stages(filters).unwrap().into_iter().flat_map(|own| own.names));
    assert_eq!(
        names("lstm race tiny"),
        ["alone/tiny", "alone/lstm", "pytorch/tiny", "pytorch/lstm"]
    );
    assert_eq!(names("/poolings"), ["sample/contractions/poolings", "suite/contractions/poolings"]);
    assert_eq!(names("suite/contractions/poolings").len(), 1);
    assert_eq!(names("offline").len(), 6);
    assert!(stages("suite poolings nonsense").is_err_and(|error| error.contains("`nonsense`")));
}

#[test]
fn the_race_is_against_the_faster_of_pytorchs_two_times() {
    let judge = |own_times: &[f64]| {
        let mut finished = Vec::new();
        for (workload, own) in seafan_workloads::WORKLOADS.iter().zip(own_times) {
            for (part, times) in [("alone", format!("{own} ms")), ("pytorch", "6.0 3.0".into())] {
                let (name, output) = (
                    format!("{part}/{}", workload.name),
                    format!("a warning\n{} {times}\n", workload.name),
                );
                finished.push(Finished { name, verdict: Passed, took: Duration::ZERO, output });
            }
        }
        race::judge(&finished, &mut Vec::new()).unwrap()
    };
    assert!(judge(&[3.0, 3.0, 2.0, 2.0, 1.0, 1.0]) && judge(&[3.0]));
    assert!(!judge(&[3.0, 3.0, 3.0, 2.0, 1.0, 1.0]) && !judge(&[4.0]));
    assert!(!judge(&[4.0, 1.0, 1.0, 1.0, 1.0, 1.0]));
}
