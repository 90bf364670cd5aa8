use seafan::prelude::*;

use crate::assert_fails;

/// The messages of the only file in a folder.
fn events(folder: &std::path::Path) -> Result<Vec<Vec<u8>>> {
    let bytes = std::fs::read(folder.read_dir()?.next().unwrap()?.path())?;
    // TensorFlow's writer gives this checksum to a length of 26.
    assert_eq!(bytes[..12], [26, 0, 0, 0, 0, 0, 0, 0, 18, 155, 216, 45]);
    let (mut rest, mut all) = (&bytes[..], Vec::new());
    while let Some((len, _)) = rest.split_first_chunk() {
        all.push(rest[12..][..u64::from_le_bytes(*len) as usize].to_vec());
        rest = &rest[16 + all[all.len() - 1].len()..];
    }
    Ok(all)
}

/// Each step that has a number of this name, with that number.
fn series(events: &[Vec<u8>], name: &str) -> Vec<(u8, f32)> {
    let find = |event: &Vec<u8>| {
        let end = event.windows(name.len()).position(|own| own == name.as_bytes())? + name.len();
        Some((event[10], f32::from_le_bytes(event[end + 1..][..4].try_into().unwrap())))
    };
    events.iter().filter_map(find).collect()
}

#[test]
fn a_run_writes_its_steps_and_its_epochs_and_draws_them() -> Result<()> {
    let (folder, weights, g) = (tempfile::tempdir()?, Weights::seeded(0), Graph::new());
    let (w, x) = (weights.parameter("w", [], Init::Constant(8.0)), g.input("x", F32, ["batch"]));
    let objective = Objective::new([x], (x * &w).mean(..)).metric("<b>&", x);
    let data = Dataset::new([Tensor::new([4], [1f32; 4])?])?;
    let run = |epochs, record: &str| {
        let fit = Fit::new(&data).batch_size(2).epochs(epochs).validation(&data).quiet();
        let fit = fit.record(folder.path().join(record)).curves(folder.path().join("run.svg"));
        fit.run(&objective, &Sgd::new(0.5), &weights, &Interpreter)
    };
    run(2, "first")?;
    let first = events(&folder.path().join("first"))?;
    assert_eq!(series(&first, "step/loss"), [(1, 8.0), (2, 7.5), (3, 7.0), (4, 6.5)]);
    assert_eq!(series(&first, "step/rate"), [1, 2, 3, 4].map(|step| (step, 0.5)));
    assert_eq!(series(&first, "training/loss"), [(2, 7.75), (4, 6.75)]);
    assert_eq!(series(&first, "validation/loss"), [(2, 7.0), (4, 6.0)]);

    // A run that goes on marks where it starts.
    run(3, "second")?;
    assert_eq!(events(&folder.path().join("second"))?[1][9..], [16, 5, 58, 2, 8, 1]);
    let drawing = std::fs::read_to_string(folder.path().join("run.svg"))?;
    assert!(
        drawing.contains("&lt;b&gt;&amp;")
            && drawing.contains("validation")
            && !drawing.contains("<b>")
    );
    assert_fails(run(4, "run.svg"), &["cannot write", "run.svg"]);
    Ok(())
}
