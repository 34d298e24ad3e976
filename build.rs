//! Packs the binary's relocations, which are otherwise over 2 MiB of what is resident.

#![allow(clippy::disallowed_types, reason = "this runs at build time")]

/// The first glibc whose loader reads them.
const LEAST_MINOR_VERSION: u32 = 36;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_native = std::env::var("HOST") == std::env::var("TARGET");
    if is_native && glibc_minor_version() >= Some(LEAST_MINOR_VERSION) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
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
