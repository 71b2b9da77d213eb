//! C programs, compiled when a test first needs them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Compiles `source`, a C file or a directory of them, and returns the program.
///
/// `compiler` is a command and its flags. Programs are kept by the hash of all that made them.
#[track_caller]
pub(super) fn compile(source: &Path, compiler: &str) -> PathBuf {
    let mut files = match fs::read_dir(source) {
        Ok(entries) => entries.map(|entry| entry.unwrap().path()).collect(),
        Err(_) => vec![source.to_owned()],
    };
    files.sort();

    let mut hasher = DefaultHasher::new();
    compiler.hash(&mut hasher);
    let siblings = fs::read_dir(source.parent().unwrap()).unwrap().map(|it| it.unwrap().path());
    let mut headers: Vec<_> = siblings.filter(|file| has_extension(file, "h")).collect();
    headers.sort();
    for file in files.iter().chain(&headers) {
        let text = fs::read(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        text.hash(&mut hasher);
    }

    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let name = source.file_stem().unwrap().display();
    let program = cache.join(format!("{name}-{:016x}", hasher.finish()));
    let lock = fs::File::create(program.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    if !program.exists() {
        let mut words = compiler.split_whitespace();
        let unfinished = program.with_extension("new");
        let result = Command::new(words.next().unwrap())
            .args(["-O1", "-g", "-Wall", "-Werror", "-o"])
            .arg(&unfinished)
            .args(files.iter().filter(|file| has_extension(file, "c")))
            .args(words)
            .output()
            .unwrap_or_else(|error| panic!("cannot run `{compiler}`: {error}"));
        assert!(result.status.success(), "{}", String::from_utf8_lossy(&result.stderr));
        fs::rename(unfinished, &program).unwrap();
    }
    program
}

fn has_extension(file: &Path, extension: &str) -> bool {
    file.extension().is_some_and(|it| it == extension)
}
