//! Which checks there are, and in what order they run.

use seafan_suite::CASES;
use seafan_workloads::WORKLOADS;

/// Checks of one kind, each named `part/…`.
pub struct Stage {
    pub part: &'static str,
    pub names: Vec<String>,
    /// Checks that are timed have the GPU to themselves.
    pub alone: bool,
}

/// The first calls into the driver, NVRTC, cuBLASLt and cuDNN.
const FIRST_CALLS: [&str; 5] = ["driver", "kernel", "recording", "product", "convolution"];

const DEFAULT_PARTS: [&str; 5] = ["start", "sample", "alone", "suite", "pytorch"];

/// The stages that `filters` ask for, the simplest first. A filter is a part, or else some text in
/// a name. Parts add up, and so do texts, which then narrow those parts or the default ones.
pub fn stages(filters: &[String]) -> Result<Vec<Stage>, String> {
    let cases = || CASES.iter().map(|case| format!("{}/{}", case.family, case.name)).collect();
    let steps = || WORKLOADS.map(|own| own.name.to_owned()).into();
    let all: [(_, Vec<String>, _); 7] = [
        ("offline", steps(), false),
        ("start", FIRST_CALLS.map(String::from).into(), true),
        ("sample", cases(), false),
        ("alone", steps(), true),
        ("suite", cases(), false),
        ("pytorch", steps(), true),
        ("profile", steps(), true),
    ];
    let words = filters
        .iter()
        .flat_map(|own| if own == "race" { vec!["alone", "pytorch"] } else { vec![&**own] });
    let (mut parts, texts): (Vec<_>, Vec<_>) =
        words.partition(|word| all.iter().any(|own| own.0 == *word));
    if parts.is_empty() {
        parts = DEFAULT_PARTS.into();
    }
    let mut stages = Vec::new();
    for (part, names, alone) in all.into_iter().filter(|own| parts.contains(&own.0)) {
        let names = names.into_iter().map(|name| format!("{part}/{name}"));
        let wanted =
            |name: &String| texts.is_empty() || texts.iter().any(|text| name.contains(text));
        stages.push(Stage { part, names: names.filter(wanted).collect(), alone });
    }
    let names = || stages.iter().flat_map(|stage| &stage.names);
    match texts.iter().find(|text| !names().any(|name| name.contains(*text))) {
        Some(text) => Err(format!("no check has `{text}` in its name: see --list")),
        None => Ok(stages),
    }
}
