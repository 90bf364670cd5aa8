//! The right to write a file.

use seafan_tensor::files::WriteLock;

use crate::support::assert_fails;

#[test]
fn a_file_has_one_writer_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    // What a killed process leaves.
    std::fs::write(folder.path().join("out.lock"), "").unwrap();
    for _ in 0..2 {
        let _held = WriteLock::take(&path).unwrap();
        for _ in 0..2 {
            assert_fails(WriteLock::take(folder.path().join("./out")), "another run is writing it");
        }
        WriteLock::take(folder.path().join("other")).unwrap();
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
