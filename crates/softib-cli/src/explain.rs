//! `softib explain`: rebuilds a capture's connections and says what went wrong.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use softib_trace::explain::{Analysis, Report};
use softib_trace::text::printable;

use crate::capture_file::CaptureFile;
use crate::{output, output_file};

#[derive(clap::Args)]
pub struct Args {
    /// A pcap or pcapng file, gzipped or not. `-` is standard input
    file: PathBuf,
    /// Print the whole report as one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a self-contained page, with a sequence diagram for each connection
    #[arg(long, value_name = "FILE", value_parser = output_file::parser())]
    html: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let input = if args.file == *"-" { Path::new("/proc/self/fd/0") } else { &args.file };
    output_file::ensure_distinct(&[
        ("the capture", Some(input)),
        ("--html", args.html.as_deref()),
    ])?;
    let mut capture = CaptureFile::open(&args.file, true)?;
    let mut analysis = Analysis::new(args.html.is_some());
    while capture.read_some(|record| analysis.add(record)) {}
    let report = analysis.finish(capture.stopped());
    if let Some(path) = &args.html {
        let name = capture.name.rsplit('/').next().unwrap_or_default();
        output_file::create(path)
            .and_then(|mut file| file.write_all(report.html(name).to_string().as_bytes()))
            .with_context(|| format!("cannot write {}", printable(&path.to_string_lossy())))?;
    }
    print(&report, args.json).context("cannot write the report")?;
    capture.close().map(|()| ExitCode::SUCCESS)
}

fn print(report: &Report, json: bool) -> io::Result<()> {
    let mut output = output::open();
    if json {
        serde_json::to_writer(&mut output, report)?;
        writeln!(output)?;
    } else {
        write!(output, "{report}")?;
    }
    output.flush()
}
