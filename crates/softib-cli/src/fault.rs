//! `softib fault` and `--limit`: making a fabric worse on demand.

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail};
use softib_proto::device::Limits;
use softib_proto::fabric::{Reply, Request};
use softib_proto::fault::Rule;

use crate::options::LiveArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Such as: drop any rate=5%, down a, partition a b, crash a, heal
    #[arg(value_name = "RULE", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    live: LiveArgs,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let rule: Rule = args.words.join(" ").parse()?;
    match args
        .live
        .connect()?
        .request(Request::Fault(rule.text))
        .context("cannot reach the fabric")?
    {
        Reply::Fault(outcome) => {
            outcome.map(|()| ExitCode::SUCCESS).map_err(|refusal| anyhow!(refusal))
        }
        _ => bail!("the fabric did not answer the rule"),
    }
}

/// A `--limit`: a field of [`Limits`] and its value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limit(String, u64);

impl Limit {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, value) =
            text.split_once('=').context("a limit is NAME=NUMBER, such as max_inline_data=64")?;
        let limit = Self(
            name.to_owned(),
            value.parse().map_err(|_| anyhow!("{value:?} is not a whole number"))?,
        );
        limit.apply(&mut Limits::default()).map(|()| limit)
    }

    pub fn apply(&self, limits: &mut Limits) -> Result<()> {
        let Self(name, value) = self;
        let mut fields: serde_json::Map<_, _> =
            serde_json::from_value(serde_json::to_value(*limits)?)?;
        let names = fields.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        *fields
            .get_mut(name)
            .with_context(|| format!("there is no such limit; there are {names}"))? =
            (*value).into();
        *limits = serde_json::from_value(fields.into())
            .map_err(|_| anyhow!("{value} is more than {name} can hold"))?;
        Ok(())
    }
}
