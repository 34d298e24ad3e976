//! Lists the files of the images for the binary to hold, and packs its relocations, which are
//! otherwise over 2 MiB of what is resident.

#![allow(clippy::disallowed_types, reason = "this runs at build time")]

use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

/// The first glibc whose loader reads them.
const LEAST_MINOR_VERSION: u32 = 36;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    list_images().expect("the folders of the images");
    let is_native = std::env::var("HOST") == std::env::var("TARGET");
    if is_native && glibc_minor_version() >= Some(LEAST_MINOR_VERSION) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn list_images() -> std::io::Result<()> {
    let (mut list, mut digest) = (String::new(), DefaultHasher::new());
    for (image, folder) in
        [("steward-sandbox", "sandbox-image"), ("steward-browser", "browser-image")]
    {
        println!("cargo::rerun-if-changed={folder}");
        let (folder, mut files) = (std::path::absolute(folder)?, String::new());
        for file in files_in(&folder)? {
            digest.write(&std::fs::read(&file)?);
            files += &format!(
                "({:?}, include_bytes!({file:?})),",
                file.strip_prefix(&folder).unwrap_or(&file)
            );
        }
        list += &format!("({image:?}, &[{files}]),");
    }
    println!("cargo::rustc-env=IMAGES_DIGEST={:x}", digest.finish());
    std::fs::write(
        Path::new(&std::env::var_os("OUT_DIR").unwrap_or_default()).join("images.rs"),
        format!("&[{list}]"),
    )
}

/// Without what tools leave behind.
fn files_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if !name.to_string_lossy().starts_with(['.', '_']) && name != "target" {
            files.extend(if path.is_dir() { files_in(&path)? } else { vec![path] });
        }
    }
    files.sort();
    Ok(files)
}

fn glibc_minor_version() -> Option<u32> {
    let said = std::process::Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    String::from_utf8(said.stdout)
        .ok()?
        .trim()
        .strip_prefix("glibc 2.")?
        .split('.')
        .next()?
        .parse()
        .ok()
}
