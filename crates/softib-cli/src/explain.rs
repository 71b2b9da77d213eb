//! `softib explain`: rebuilds a capture's connections and says what went wrong.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use softib_trace::explain::{Analysis, Report, Sample};
use softib_trace::text::printable;

use crate::capture_file::CaptureFile;
use crate::{output, output_file};

#[derive(clap::Args)]
pub struct Args {
    /// pcap or pcapng files, gzipped or not, such as one from each end. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print the whole report as one JSON object
    #[arg(long)]
    json: bool,
    /// Also write a self-contained page, with a sequence diagram for each connection
    #[arg(long, value_name = "FILE", value_parser = output_file::parser())]
    html: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut captures = Vec::new();
    for path in &args.files {
        let input = if path == "-" { Path::new("/proc/self/fd/0") } else { path };
        output_file::ensure_distinct(&[
            ("the capture", Some(input)),
            ("--html", args.html.as_deref()),
        ])?;
        captures.push(CaptureFile::open(path, captures.is_empty())?);
    }
    let report = analyse(args, &mut captures)?;
    if let Some(path) = &args.html {
        let names = captures.iter().map(|it| it.name.rsplit('/').next().unwrap_or_default());
        let title = names.collect::<Vec<_>>().join(", ");
        output_file::create(path)
            .and_then(|mut file| file.write_all(report.html(&title).to_string().as_bytes()))
            .with_context(|| format!("cannot write {}", printable(&path.to_string_lossy())))?;
    }
    print(&report, args.json).context("cannot write the report")?;
    captures.into_iter().try_for_each(CaptureFile::close).map(|()| ExitCode::SUCCESS)
}

fn analyse(args: &Args, captures: &mut [CaptureFile]) -> Result<Report> {
    let mut analysis = Analysis::new(args.html.is_some());
    if let [only] = captures {
        while only.read_some(|record| analysis.add(record)) {}
        return Ok(analysis.finish(only.stopped()));
    }
    let mut samples = Vec::new();
    for (capture, path) in captures.iter().zip(&args.files) {
        samples.push((capture.name.clone(), sample(path)?));
    }
    analysis.add_captures(samples, |index, limit, visit| captures[index].read_until(limit, visit));
    let stops = captures.iter().filter_map(|it| Some(format!("{}: {}", it.name, it.stopped()?)));
    Ok(analysis.finish(stops.reduce(|all, next| format!("{all}; {next}"))))
}

/// A pipe can be read only once, so it gives no sample, and keeps its own clock.
fn sample(path: &Path) -> Result<Sample> {
    let mut sample = Sample::default();
    if path != "-" && path.is_file() {
        let mut capture = CaptureFile::open(path, false)?;
        while !sample.is_full() && capture.read_some(|record| sample.add(record)) {}
    }
    Ok(sample)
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
