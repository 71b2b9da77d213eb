//! A report as one page, with no script and nothing to fetch.

use std::fmt::{self, Display, Formatter, Write};

use super::Side;
use super::ladder::Label;
use super::report::{Report, Summary};
use super::terminal::left_out;
use crate::text::{counted, duration, grouped, printable, size};

const MAX_FINDINGS: usize = 200;
const MAX_DIAGRAMS: usize = 200;
/// The other diagrams start folded.
const MAX_OPEN: usize = 4;
const CHART_HEIGHT: f64 = 100.0;

fn escaped(text: &str) -> impl Display {
    let text = printable(text).to_string();
    fmt::from_fn(move |f| {
        text.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            c => f.write_char(c),
        })
    })
}

impl Report {
    /// The page for the capture called `name`.
    pub fn html(&self, name: &str) -> impl Display {
        let name = escaped(name);
        fmt::from_fn(move |f| {
            f.write_str("<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n")?;
            f.write_str("<meta name=viewport content='width=device-width, initial-scale=1'>\n")?;
            f.write_str("<meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n")?;
            writeln!(
                f,
                "<title>{name}: softib explain</title>\n<style>\n{}</style>",
                include_str!("page.css")
            )?;
            writeln!(f, "<main>\n<h1>{name}</h1>\n<p class=faint>{}</p>", self.overview())?;
            for caveat in self.caveats() {
                writeln!(f, "<p class=faint>{}</p>", escaped(&caveat))?;
            }
            let shown = self.chosen_connections(MAX_DIAGRAMS);
            self.write_findings(f, &shown)?;
            self.write_comments(f)?;
            self.write_traffic(f)?;
            if !shown.is_empty() {
                f.write_str("<h2>Connections</h2>\n")?;
            }
            let open = self.chosen_connections(MAX_OPEN);
            for summary in &shown {
                summary.write_html(f, open.iter().any(|open| open.id == summary.id))?;
            }
            if let Some(rest) = left_out(self.connections.len(), MAX_DIAGRAMS, "more connection") {
                writeln!(f, "<p class=faint>{rest}</p>")?;
            }
            f.write_str("</main>\n</html>\n")
        })
    }

    fn write_findings(&self, f: &mut Formatter<'_>, shown: &[&Summary]) -> fmt::Result {
        f.write_str("<h2>Findings</h2>\n")?;
        if self.findings.is_empty() {
            return writeln!(f, "<p class=finding>{}</p>", self.verdict());
        }
        for finding in self.findings.iter().take(MAX_FINDINGS) {
            let severity = finding.severity.name();
            write!(
                f,
                "<article class='finding {severity}'><p class=faint><b class=tag>{severity}</b> {} · ",
                finding.kind
            )?;
            match finding.connection {
                Some(id) if shown.iter().any(|summary| summary.id == id) => {
                    write!(f, "<a href=#c{id}>connection {id}</a> · ")?
                }
                Some(id) => write!(f, "connection {id} · ")?,
                None => {}
            }
            writeln!(f, "{}</p>\n<p>{}</p>", finding.frame_list(), escaped(&finding.message))?;
            writeln!(f, "<p class=faint>What to do: {}</p></article>", escaped(&finding.advice))?;
        }
        left_out(self.findings.len(), MAX_FINDINGS, "more finding")
            .map_or(Ok(()), |rest| writeln!(f, "<p class=faint>{rest}</p>"))
    }

    fn write_comments(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.comments.is_empty() {
            return Ok(());
        }
        let open = if self.comments.len() <= 2 * MAX_OPEN { " open" } else { "" };
        writeln!(
            f,
            "<details{open}><summary>{} in the capture</summary><dl>",
            counted(self.totals.comments, "comment")
        )?;
        for comment in &self.comments {
            writeln!(f, "<dt>{}<dd>{}", comment.place(), escaped(&comment.text))?;
        }
        f.write_str("</dl></details>\n")
    }

    fn write_traffic(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (buckets, step) = (&self.timeline.buckets, self.timeline.bucket_time());
        let Some(peak) = buckets.iter().map(|bucket| bucket.bytes.max(1)).max() else {
            return Ok(());
        };
        let rate = size((peak as f64 / step.as_secs_f64()) as u64);
        f.write_str("<h2>Traffic over time</h2>\n<figure>")?;
        writeln!(
            f,
            "<figcaption class=faint>Bytes in each {}. The tallest bar is {} ({rate}/s).",
            duration(step),
            size(peak)
        )?;
        if !self.findings.is_empty() {
            f.write_str(" <span class=key></span> marks packets that are part of a finding.")?;
        }
        let width = buckets.len().max(60);
        writeln!(
            f,
            "</figcaption>\n<svg viewBox='0 0 {width} 110' preserveAspectRatio=none role=img aria-label='Bytes over time'>"
        )?;
        for (index, bucket) in buckets.iter().enumerate().filter(|(_, bucket)| bucket.packets > 0) {
            let height = (CHART_HEIGHT * bucket.bytes as f64 / peak as f64).max(1.0);
            let (start, top) = (duration(step * index as u32), CHART_HEIGHT - height);
            write!(
                f,
                "<g><title>At {start}: {}, {}, {} in findings</title>",
                size(bucket.bytes),
                counted(bucket.packets, "packet"),
                grouped(bucket.troubles)
            )?;
            write!(f, "<rect x={index} y={top:.1} width=0.85 height={height:.1} />")?;
            if bucket.troubles > 0 {
                write!(f, "<rect class=mark x={index} y=103 width=0.85 height=6 />")?;
            }
            f.write_str("</g>\n")?;
        }
        f.write_str("</svg>\n<div class='axis faint'><span>0</span>")?;
        for quarter in 1..=4 {
            write!(f, "<span>{}</span>", duration(step * width as u32 * quarter / 4))?;
        }
        f.write_str("</div></figure>\n")
    }
}

impl Summary {
    fn write_html(&self, f: &mut Formatter<'_>, is_open: bool) -> fmt::Result {
        let severity = self.worst.map_or("", |severity| severity.name());
        writeln!(f, "<details class='{severity}'{}>", if is_open { " open" } else { "" })?;
        write!(
            f,
            "<summary><b>{}</b> {} <span class=faint>{}</span>",
            self.id,
            self.title(),
            self.state.phrase()
        )?;
        if !severity.is_empty() {
            write!(f, " <b class=tag>{severity}</b>")?;
        }
        // A link to an element inside a folded one unfolds it.
        writeln!(f, "</summary>\n<dl id=c{}>", self.id)?;
        for (name, fact) in self.facts() {
            writeln!(f, "<dt>{name}<dd>{fact}")?;
        }
        f.write_str("</dl>\n<table><tr><th>Frame<th>Seconds")?;
        writeln!(
            f,
            "<th><div class=ends><span>{}</span><span>{}</span></div>",
            self.active.name(),
            self.passive.name()
        )?;
        for row in &self.rows {
            if row.skipped > 0 {
                writeln!(
                    f,
                    "<tr class=gap><td><td><td>{} not shown",
                    counted(row.skipped, "packet")
                )?;
            }
            let direction = if row.from == Side::Active { "right" } else { "left" };
            let kind = match row.label {
                _ if row.is_trouble => " trouble",
                Label::Cm(_) => " cm",
                Label::Packets { .. } => "",
            };
            write!(f, "<tr><td>{}<td>{:.6}", row.at.frame, row.at.time.as_secs_f64())?;
            writeln!(f, "<td><div class='arrow {direction}{kind}'>{}</div>", escaped(&row.text()))?;
        }
        f.write_str("</table></details>\n")
    }
}
