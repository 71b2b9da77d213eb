//! `softib decode`: lists a capture's packets, or takes a pasted dump apart.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use softib_trace::decode::{Listing, Structure, Style, parse_hex};

use crate::capture_file::CaptureFile;
use crate::message::{BadUsage, say};
use crate::output;

const MAX_DUMP_LEN: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A pcap or pcapng file, gzipped or not; with --as, hexadecimal. `-` is standard input
    #[arg(value_name = "FILE|HEX", required = true, value_hint = clap::ValueHint::FilePath)]
    input: Vec<OsString>,
    /// Show every field
    #[arg(short, long)]
    verbose: bool,
    /// Print a JSON object on a line for each packet
    #[arg(long)]
    json: bool,
    /// Decode a pasted dump of this structure
    #[arg(long = "as", value_name = "STRUCTURE")]
    structure: Option<StructureName>,
}

#[derive(Clone, Copy, ValueEnum)]
enum StructureName {
    /// A management datagram, 256 bytes
    Mad,
    /// A packet, from its LRH, Ethernet header, IP header or GRH
    Packet,
    /// IBM eHCA's UD address vector, 64 bytes
    EhcaAv,
    /// Mellanox Arbel's MAD_IFC input mailbox, 512 bytes
    MadIfc,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    match (args.structure, &args.input[..]) {
        (Some(name), _) => decode_dump(args, name)?,
        (None, [path]) => list(path.as_ref(), Style { verbose: args.verbose, json: args.json })?,
        (None, _) => bail!(BadUsage("decode takes one capture; for hexadecimal, add --as")),
    }
    Ok(ExitCode::SUCCESS)
}

fn list(path: &Path, style: Style) -> Result<()> {
    // On a terminal or through a pager, the listing is its own sign of progress.
    let is_saved = rustix::fs::fstat(io::stdout())
        .is_ok_and(|about| rustix::fs::FileType::from_raw_mode(about.st_mode).is_file());
    let mut capture = CaptureFile::open(path, is_saved)?;
    let mut listing = Listing { output: output::open(), style };
    loop {
        let mut written = Ok(());
        let has_more = capture.read_some(|record| {
            if written.is_ok() {
                written = listing.add(record);
            }
        });
        written.and_then(|()| listing.output.flush()).context("cannot write the listing")?;
        if !has_more {
            return capture.close();
        }
    }
}

fn decode_dump(args: &Args, name: StructureName) -> Result<()> {
    let mut text = args.input.join(" ".as_ref()).into_encoded_bytes();
    if text == b"-" {
        if io::stdin().is_terminal() {
            say("paste the dump, then press Ctrl-D");
        }
        text.clear();
        io::stdin()
            .take(MAX_DUMP_LEN + 1)
            .read_to_end(&mut text)
            .context("cannot read standard input")?;
    }
    if text.len() as u64 > MAX_DUMP_LEN {
        bail!("a dump may have at most {MAX_DUMP_LEN} characters");
    }
    let structure = match name {
        StructureName::Mad => Structure::Mad,
        StructureName::Packet => Structure::Packet,
        StructureName::EhcaAv => Structure::EhcaAv,
        StructureName::MadIfc => Structure::MadIfc,
    };
    let sections = structure.decode(&parse_hex(&softib_core::text::decode(&text))?)?;
    let text =
        if args.json { serde_json::to_string(&sections)? + "\n" } else { sections.to_string() };
    output::print(text)
}
