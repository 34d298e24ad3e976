//! This process's mount table. In a container it is the only view of where things are on the host.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub point: PathBuf,
    pub place: Place,
    pub read_only: bool,
}

/// A path within its own filesystem: the same from every side, with no links in it.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    device: String,
    path: PathBuf,
}

pub struct MountTable(pub Vec<Mount>);

impl Place {
    pub fn contains(&self, other: &Self) -> bool {
        self.device == other.device && other.path.starts_with(&self.path)
    }
}

impl MountTable {
    /// Empty where the system has no such table.
    pub fn read() -> Self {
        let table = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
        Self::parse(&String::from_utf8_lossy(&table))
    }

    pub fn parse(table: &str) -> Self {
        let parse_line = |line: &str| {
            let [_, _, device, root, point, options, ..] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            let place = Place { device: device.into(), path: unescape(root) };
            Some(Mount { point: unescape(point), place, read_only: options.starts_with("ro") })
        };
        Self(table.lines().filter_map(parse_line).collect())
    }

    pub fn at(&self, point: &Path) -> Option<&Mount> {
        self.0.iter().rfind(|mount| mount.point == point)
    }

    pub fn place_of(&self, path: &Path) -> Option<Place> {
        let mount = path.ancestors().find_map(|point| self.at(point))?;
        let beneath = path.strip_prefix(&mount.point).ok()?;
        Some(Place { device: mount.place.device.clone(), path: mount.place.path.join(beneath) })
    }

    /// Whether `inner` can be reached from `outer`, under this name or any other.
    pub fn reaches(&self, outer: &Path, inner: &Path) -> bool {
        let beneath = self.0.iter().filter(|mount| mount.point.starts_with(outer));
        let mut places = beneath.map(|mount| mount.place.clone()).chain(self.place_of(outer));
        inner.starts_with(outer)
            || self.place_of(inner).is_some_and(|inner| places.any(|place| place.contains(&inner)))
    }

    /// Docker mounts `/etc/hostname` from a folder named after the container.
    pub fn own_container_id(&self) -> Option<String> {
        let name = self.at("/etc/hostname".as_ref())?.place.path.parent()?.file_name()?.to_str()?;
        (name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| name.into())
    }
}

fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |field, (code, text)| field.replace(code, text)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_can_tell_which_mounts_hold_each_other_on_the_host() {
        let table = MountTable::parse(
            "1 0 0:50 / / rw - overlay overlay rw\n\
             2 1 8:2 /me/steward/data /data rw - ext4 /dev/b rw\n\
             3 1 8:2 /me/My\\040Notes /folders/notes ro,relatime - ext4 /dev/b rw\n\
             4 1 8:2 /me /folders/me rw - ext4 /dev/b rw\n\
             5 1 8:1 / /folders/disk rw - ext4 /dev/a rw\n\
             6 5 8:2 / /folders/disk/home rw - ext4 /dev/b rw\n\
             7 1 8:3 / /folders/usb rw - ext4 /dev/c rw",
        );
        let reaches = |outer: &str, inner: &str| table.reaches(outer.as_ref(), inner.as_ref());
        assert!(reaches("/folders/me", "/data") && reaches("/folders/me", "/folders/notes"));
        assert!(reaches("/folders/disk", "/data"));
        assert!(!reaches("/folders/notes", "/data") && !reaches("/folders/usb", "/data"));
        let notes = table.at("/folders/notes".as_ref()).unwrap();
        assert!(notes.read_only && notes.place.path.ends_with("My Notes"));
    }
}
