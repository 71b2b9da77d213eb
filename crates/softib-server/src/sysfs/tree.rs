//! A tree of files as a value, and how to make the files on disk follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::{self, DirBuilder, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use softib_core::device::PortId;
use softib_ipc::sysfs::UNFILLED;

const DIRECTORY_MODE: u32 = 0o755;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Counter {
    pub port: PortId,
    pub index: usize,
}

#[derive(Debug, PartialEq)]
pub enum Entry {
    Directory,
    /// A directory that nobody has looked into yet.
    Unfilled,
    File(Vec<u8>),
    /// An empty file, so that the preload asks for its text.
    Counter(Counter),
    Link(String),
}

impl Entry {
    fn is_directory(&self) -> bool {
        matches!(self, Self::Directory | Self::Unfilled)
    }

    fn create(&self, path: &Path) -> io::Result<()> {
        let file = || OpenOptions::new().write(true).create_new(true).mode(0o444).open(path);
        match self {
            Self::Directory => DirBuilder::new().mode(DIRECTORY_MODE).create(path),
            Self::Unfilled => DirBuilder::new().mode(DIRECTORY_MODE | UNFILLED).create(path),
            Self::File(text) => file()?.write_all(text),
            Self::Counter(_) => file().map(drop),
            Self::Link(target) => symlink(target, path),
        }
    }

    /// A reader sees all of the old file or all of the new.
    fn create_or_replace(&self, path: &Path, scratch: &Path) -> io::Result<()> {
        match self.create(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            Err(_) if !self.is_directory() => {
                let _ = fs::remove_file(scratch);
                self.create(scratch).and_then(|()| fs::rename(scratch, path))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Debug, Default)]
pub struct Tree {
    /// By absolute path, so each directory comes before its contents.
    entries: BTreeMap<String, Entry>,
    /// Those of [`Self::on_demand`] that have been asked for.
    pub filled: BTreeSet<String>,
}

impl Tree {
    pub fn get(&self, path: &str) -> Option<&Entry> {
        self.entries.get(path)
    }

    pub fn add(&mut self, path: String, entry: Entry) {
        let mut parent = path.as_str();
        while let Some((above, _)) = parent.rsplit_once('/')
            && !above.is_empty()
            && !self.entries.contains_key(above)
        {
            self.entries.insert(above.to_owned(), Entry::Directory);
            parent = above;
        }
        self.entries.insert(path, entry);
    }

    pub fn text(&mut self, directory: &str, name: impl Display, value: impl Display) {
        self.add(format!("{directory}/{name}"), Entry::File(format!("{value}\n").into()));
    }

    /// Without a value, reading the file fails with `EINVAL`.
    pub fn optional(&mut self, directory: &str, name: impl Display, value: Option<impl Display>) {
        let text = value.map(|value| format!("{value}\n")).unwrap_or_default();
        self.add(format!("{directory}/{name}"), Entry::File(text.into()));
    }

    /// A relative link that ends in the target's name, as sysfs has them.
    pub fn link(&mut self, directory: &str, name: impl Display, target: &str) {
        let (from, to): (Vec<_>, Vec<_>) =
            (directory.split('/').collect(), target.split('/').collect());
        let common = from.iter().zip(&to[..to.len() - 1]).take_while(|(a, b)| a == b).count();
        let relative = "../".repeat(from.len() - common) + &to[common..].join("/");
        self.add(format!("{directory}/{name}"), Entry::Link(relative));
    }

    /// Makes `path` a member of a class, and so of `/sys/class`.
    pub fn join_class(&mut self, path: &str, class: &str) {
        let class = format!("/sys/class/{class}");
        self.link(&class, path.rsplit('/').next().unwrap_or(path), path);
        self.link(path, "subsystem", &class);
    }

    /// Adds a directory, and its entries only if they have been asked for.
    pub fn on_demand(&mut self, path: String, fill: impl FnOnce(&mut Self, &str)) {
        if self.filled.contains(&path) {
            self.add(path.clone(), Entry::Directory);
            fill(self, &path);
        } else {
            self.add(path, Entry::Unfilled);
        }
    }

    /// Like [`Self::on_demand`], for a directory to which links from outside were added along with its entries.
    pub fn empty_until_demanded(&mut self, path: String) {
        if !self.filled.contains(&path) {
            let inside = format!("{path}/");
            self.entries.retain(|other, _| !other.starts_with(&inside));
            self.entries.insert(path, Entry::Unfilled);
        }
    }

    /// Changes the files under `root` from `old` to this tree. After an error it can be done again.
    pub fn write(&self, root: &Path, old: &Self) -> io::Result<()> {
        let place = |path: &str| root.join(&path[1..]);
        let is_link = |entry: &Entry| matches!(entry, Entry::Link(_));

        // Programs find things by links, so those go first and come last.
        let mut gone: Vec<_> =
            old.entries.iter().rev().filter(|(path, _)| self.get(path).is_none()).collect();
        gone.sort_by_key(|(_, entry)| !is_link(entry));
        for (path, entry) in gone {
            match if entry.is_directory() {
                fs::remove_dir_all(place(path))
            } else {
                fs::remove_file(place(path))
            } {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        let mut new: Vec<_> =
            self.entries.iter().filter(|&(path, entry)| old.get(path) != Some(entry)).collect();
        new.sort_by_key(|(_, entry)| is_link(entry));
        for (path, entry) in &new {
            entry.create_or_replace(&place(path), &root.join(".next"))?;
        }
        for (path, _) in new.iter().filter(|(path, _)| old.get(path) == Some(&Entry::Unfilled)) {
            fs::set_permissions(place(path), Permissions::from_mode(DIRECTORY_MODE))?;
        }
        Ok(())
    }
}
