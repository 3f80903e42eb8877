//! Lists the files of kernels/ and workspaces/, which the binary carries as its examples, and fingerprints src/.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // Not workspaces/ itself: running an example writes its history there.
    println!("cargo::rerun-if-changed=kernels\ncargo::rerun-if-changed=src");
    println!("cargo::rustc-env=KLAB_SOURCE={:08x}", fingerprint()?);
    let mut files = Vec::new();
    for folder in ["kernels", "workspaces"] {
        collect(Path::new(folder), &mut files)?;
    }
    files.sort();
    let item = |file: &PathBuf| {
        println!("cargo::rerun-if-changed={}", file.display());
        format!("({file:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {file:?}))),\n")
    };
    let list = format!("&[\n{}]", files.iter().map(item).collect::<String>());
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("examples.rs"), list)
}

/// Two builds of one version may still differ in what they send each other. This is FNV-1a.
fn fingerprint() -> io::Result<u32> {
    let mut files = Vec::new();
    collect(Path::new("src"), &mut files)?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "rs"));
    files.sort();
    let step = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    files.iter().try_fold(0x811c_9dc5, |hash, file| Ok(fs::read(file)?.into_iter().fold(hash, step)))
}

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(['.', '_']) {
            continue;
        }
        if entry.path().is_dir() { collect(&entry.path(), files)? } else { files.push(entry.path()) }
    }
    Ok(())
}
