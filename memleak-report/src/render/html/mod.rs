//! One page that needs nothing else. The scripts draw it from embedded data, and only ever put the
//! target's strings into text nodes.

mod census;
mod data;

use anyhow::Result;

use super::markup::escape;
use super::{Options, json, text};
use crate::model::Snapshot;

const POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
                      img-src data:; base-uri 'none'; form-action 'none'";
const STYLE: &str = include_str!("page.css");
const BODY: &str = include_str!("body.html");
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("common.js"),
    include_str!("charts.js"),
    include_str!("flame.js"),
    include_str!("table.js"),
    include_str!("census.js"),
    include_str!("page.js"),
);

pub fn render(snapshot: &Snapshot, options: &Options) -> Result<String> {
    let title = escape(&snapshot.target.title());
    // Ticket systems often show attachments with scripts turned off.
    let plain = escape(&text::render(
        snapshot,
        &Options { colour: false, columns: None, top: None, ..*options },
    )?);
    // `<` occurs only inside JSON's strings, where this means the same and cannot end the element.
    let data = String::from_utf8(json::inert(&data::Page::of(snapshot, options))?)?;
    let data = data.replace('<', "\\u003c");
    Ok(format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title} - memleak</title>
<style>
{STYLE}</style>
</head>
<body>
<noscript><pre>{plain}</pre></noscript>
{BODY}<script type="application/json" id="data">{data}</script>
<script>
{SCRIPT}</script>
</body>
</html>
"#
    ))
}
