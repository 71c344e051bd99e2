//! Times Slipway beside its peers, on a sandbox, and prints the figures as Markdown.

mod apply_set;
mod bed;
mod economy;
mod latency;
mod memory;
mod peers;
mod scale;
mod stack;
mod timeline;

use anyhow::{Result, ensure};
use bed::Bed;
use clap::{Parser, ValueEnum};
use std::path::PathBuf;

/// Times Slipway beside its peers, on a sandbox.
#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// The kapp program [default: the one on PATH, if any]
    #[arg(long, value_name = "FILE")]
    kapp: Option<PathBuf>,
    /// A release's binary, to run beside this checkout's
    #[arg(long, value_name = "FILE")]
    released: Option<PathBuf>,
    /// Of the tools, only these
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    tools: Vec<String>,
    /// How many times each tool goes through the comparison; the median counts
    #[arg(long, default_value = "1")]
    runs: std::num::NonZeroUsize,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// One object, embedded and not; how soon readiness is noticed; an idle worker's memory
    Latency,
    /// 1,000 objects with each tool, on loopback and with 20 ms of round trip
    Peers,
    /// 200 stacks at once on one worker
    Stacks,
    /// 10,000 objects against 1,000
    Size,
    /// A batch of 1,000 stacks over two workers
    Batch,
    /// One object, on a worker that has 200 long waits
    Waits,
    /// The peak memory of a large plan
    Memory,
    /// A worker's peak memory for 100,000 objects
    MostObjects,
    /// Requests, bytes and memory, in a crowded cluster
    Economy,
    /// Each command's requests in time, with 20 ms of round trip
    Timeline,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let is_debug = cfg!(debug_assertions) && std::env::var_os("SLIPWAY_BIN").is_none();
    ensure!(!is_debug, "a debug build would mislead; add --release");
    println!("{} cores", std::thread::available_parallelism()?);
    let parts = if arguments.parts.is_empty() { Part::value_variants() } else { &arguments.parts };
    for part in parts {
        // What one part leaves behind would slow the next.
        let bed = Bed::start(arguments.released.as_deref())?;
        println!();
        match part {
            Part::Latency => latency::run(&bed)?,
            Part::Peers => peers::run(&bed, &arguments)?,
            Part::Stacks => scale::stacks(&bed)?,
            Part::Size => scale::size(&bed)?,
            Part::Batch => scale::batch(&bed)?,
            Part::Waits => scale::waits(&bed)?,
            Part::Memory => memory::run(&bed)?,
            Part::MostObjects => memory::most_objects(&bed)?,
            Part::Economy => economy::run(&bed)?,
            Part::Timeline => timeline::run(&bed)?,
        }
    }
    Ok(())
}
