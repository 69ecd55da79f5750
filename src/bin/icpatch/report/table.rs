//! Lays a summary out as a table.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::advice::advice;
use super::field::{Field, Why};
use super::summary::{Failures, Site, Summary};

#[derive(Clone, Copy)]
enum Align {
    Left,
    Right,
}

const COLUMNS: [(&str, Align); 8] = [
    ("SITE", Align::Right),
    ("WHERE", Align::Left),
    ("KIND", Align::Left),
    ("NAME", Align::Left),
    ("STATE", Align::Left),
    ("MISSES", Align::Right),
    ("MAPS", Align::Right),
    ("FAILURES", Align::Left),
];

/// A wider cell pushes its own row out of line, and leaves the others alone.
const MAX_WIDTH: usize = 48;

type Row = [String; COLUMNS.len()];

pub fn write(out: &mut impl Write, summary: &Summary) -> io::Result<()> {
    let sites = summary.worst_first();
    let misses: u64 = sites.iter().map(|(_, site)| site.misses).sum();
    writeln!(out, "Events: {}. Sites: {}. Misses: {misses}.", summary.events, sites.len())?;
    for fallback in &summary.fallbacks {
        writeln!(out, "{fallback}")?;
    }
    for (thread, waiting) in &summary.stalls {
        writeln!(
            out,
            "Thread {thread} passed no safepoint while {waiting} things waited to be freed. Have it step out while it is idle."
        )?;
    }
    if let Some(failures) = list(&summary.siteless_failures, 0) {
        writeln!(out, "Failures outside sites: {failures}")?;
    }
    if sites.is_empty() {
        return Ok(());
    }

    let heading: Row = COLUMNS.map(|(title, _)| title.to_owned());
    let mut widths = heading.each_ref().map(|title| title.len());
    for &(id, site) in &sites {
        for (width, cell) in widths.iter_mut().zip(row(id, site)) {
            *width = cell.width().min(MAX_WIDTH).max(*width);
        }
    }
    writeln!(out)?;
    write_row(out, &heading, &widths)?;
    for (id, site) in sites {
        write_row(out, &row(id, site), &widths)?;
        if let Some(advice) = advice(site) {
            writeln!(out, "{:indent$}  help: {advice}", "", indent = widths[0])?;
        }
    }
    Ok(())
}

fn row(id: u64, site: &Site) -> Row {
    [
        id.to_string(),
        site.place.clone(),
        Field(&site.kind).to_string(),
        Field(&site.name).to_string(),
        Field(&site.state).to_string(),
        site.misses.to_string(),
        site.maps(),
        list(&site.failures, site.invalidations).unwrap_or_else(|| "-".to_owned()),
    ]
}

fn write_row(out: &mut impl Write, row: &Row, widths: &[usize]) -> io::Result<()> {
    let [cells @ .., last] = row;
    for ((cell, width), (_, align)) in cells.iter().zip(widths).zip(COLUMNS) {
        let padding = width.saturating_sub(cell.width());
        match align {
            Align::Left => write!(out, "{cell}{:padding$}  ", "")?,
            Align::Right => write!(out, "{:padding$}{cell}  ", "")?,
        }
    }
    writeln!(out, "{last}")
}

fn list(failures: &Failures, invalidations: u64) -> Option<String> {
    let items: Vec<String> = failures
        .commonest_first()
        .iter()
        .map(|failure| format!("{} {}", failure.count, Why(&failure.reason, &failure.detail)))
        .chain((invalidations > 0).then(|| format!("{invalidations} invalidated")))
        .collect();
    (!items.is_empty()).then(|| items.join(", "))
}
