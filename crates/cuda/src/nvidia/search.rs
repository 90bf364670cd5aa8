//! The folders in which NVIDIA's libraries are looked for, beyond the library path.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

/// Where a package or a toolkit keeps its libraries. Those under `bin` are for Windows.
const WITHIN: [&str; 6] = ["lib", "lib64", "bin", "bin/x64", "bin/x86_64", "Library/bin"];

/// Those of Python's packages, and then those of CUDA's toolkit and of a conda environment.
pub(super) fn folders() -> &'static [PathBuf] {
    static FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].map(std::env::var_os);
        let toolkits = named.into_iter().flatten().chain(["/usr/local/cuda".into()]);
        let imports = ["python3", "python"].into_iter().find_map(import_path);
        folders_of(&imports.unwrap_or_default(), toolkits.map(PathBuf::from))
    });
    &FOLDERS
}

/// Where a Python finds its packages. Only it knows which environment is in use.
fn import_path(python: &str) -> Option<Vec<PathBuf>> {
    let arguments = ["-X", "utf8", "-c", "import sys; print(*sys.path, sep='\\n')"];
    let output = Command::new(python).args(arguments).stdin(Stdio::null()).output().ok()?;
    let lines = String::from_utf8_lossy(&output.stdout);
    output.status.success().then(|| lines.lines().map(PathBuf::from).collect())
}

/// Packages for CUDA 12 each have a folder in `nvidia`, and those for 13 share one. On Windows,
/// PyTorch carries the libraries itself. No code is loaded from the current folder, which a
/// relative path would be in.
fn folders_of(imports: &[PathBuf], toolkits: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let packages = imports
        .iter()
        .flat_map(|site| entries(&site.join("nvidia")).into_iter().chain([site.join("torch")]));
    let roots = packages.chain(toolkits).filter(|root| root.is_absolute());
    let within = |root: PathBuf| WITHIN.map(|own| root.join(PathBuf::from_iter(own.split('/'))));
    roots.flat_map(within).filter(|folder| folder.is_dir()).collect()
}

/// What is in a folder, by name.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut all: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|own| own.path()).collect();
    all.sort();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packages_come_before_toolkits() {
        let root = tempfile::tempdir().unwrap();
        let expected = [
            "site/nvidia/cu13/lib",
            "site/nvidia/cu13/bin",
            "site/nvidia/cu13/bin/x86_64",
            "site/nvidia/cublas/bin",
            "site/nvidia/cuda_nvrtc/lib",
            "site/nvidia/cudnn/lib",
            "site/torch/lib",
            "toolkit/lib64",
        ]
        .map(|folder| root.path().join(folder));
        let others =
            ["site/nvidia/cudnn/include", "site/numpy/lib"].map(|own| root.path().join(own));
        expected.iter().chain(&others).for_each(|own| std::fs::create_dir_all(own).unwrap());
        let imports = ["python.zip", "site"].map(|own| root.path().join(own));
        let toolkits = ["absent", "toolkit"].map(|own| root.path().join(own));
        assert_eq!(folders_of(&imports, toolkits.into_iter()), expected);
    }

    #[test]
    fn the_current_folder_is_not_searched() {
        let here = tempfile::tempdir_in(".").unwrap();
        std::fs::create_dir_all(here.path().join("torch/lib")).unwrap();
        let relative = [PathBuf::from(here.path().file_name().unwrap())];
        assert!(folders_of(&relative, [relative[0].join("torch")].into_iter()).is_empty());
    }
}
