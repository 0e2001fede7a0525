//! The flags that choose and shape the output.

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use flate2::write::GzEncoder;
use memleak_report::model::{Snapshot, ViewKind};
use memleak_report::render::{self, Format, Options, Sort, Weight};

use super::was_read;
use crate::output::Sink;
use crate::output::file::Readers;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The report's format [default: by the extension of --output, or text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file instead of standard output; a name that ends in .gz is compressed
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show only the first N sites [default: 10 in text, 20 in prometheus, otherwise all]
    #[arg(short = 'T', long, value_name = "N", value_parser = parse_top)]
    top: Option<NonZeroUsize>,
    /// Order the sites by this [default: most suspect first]
    #[arg(long, value_enum)]
    sort: Option<Sort>,
    /// What to rank and draw the sites by
    #[arg(long, value_enum, default_value_t)]
    weight: Weight,
    /// Show only this one of the views that were traced
    #[arg(long, value_parser = view_parser())]
    view: Option<ViewKind>,
    /// List each site's plain total: no single allocations, and young ones included
    #[arg(short = 'C', long)]
    combined_only: bool,
    /// Add a histogram of request sizes, and the sizes whose count is growing
    #[arg(long)]
    sizes: bool,
}

fn parse_top(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected a number of sites, 1 or more")
}

fn view_parser() -> impl TypedValueParser<Value = ViewKind> {
    PossibleValuesParser::new(ViewKind::ALL.map(ViewKind::name)).try_map(|name| {
        ViewKind::ALL.into_iter().find(|kind| kind.name() == name).ok_or("no such view")
    })
}

impl OutputArgs {
    /// As if `--output` were the only flag.
    pub fn to_file(path: PathBuf) -> Self {
        Self { output: Some(path), ..Self::default() }
    }

    /// Whether the flags ask for a report, and do not merely shape one.
    pub fn asks_for_report(&self) -> bool {
        self.output.is_some() || self.format.is_some()
    }

    /// Opens the destination, so that a bad one is known before any tracing.
    pub fn resolve(self) -> Result<Output> {
        let path = self.output.as_deref();
        let format = self.format.or(path.and_then(Format::implied_by)).unwrap_or(Format::Text);
        let failure = match path {
            Some(path) => format!("cannot write the report to {}", path.display()),
            None => "cannot write the report".into(),
        };
        let sink = path.map_or(Ok(Sink::Stdout), Sink::open).with_context(|| failure.clone())?;
        let compress = format == Format::Pprof
            || path.is_some_and(|path| path.extension() == Some("gz".as_ref()));
        if compress && sink.is_terminal() {
            bail!("this format is binary and would garble the terminal; add --output FILE");
        }
        let options = Options {
            top: self.top.map(NonZeroUsize::get),
            sort: self.sort,
            weight: self.weight,
            view: self.view,
            combined_only: self.combined_only,
            sizes: self.sizes,
            ..options_for(&sink)
        };
        Ok(Output {
            format,
            options,
            sink,
            compress,
            failure,
            held_back: None,
            views_mentioned: false,
            closed: false,
        })
    }
}

/// The colour and the width that suit a destination.
pub fn options_for(sink: &Sink) -> Options {
    let is_stdout = matches!(sink, Sink::Stdout);
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|_| is_stdout);
    Options {
        colour: is_stdout
            && sink.is_terminal()
            && anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never,
        columns: size.map(|size| size.ws_col.into()),
        ..Options::default()
    }
}

/// Renders reports and delivers them.
pub struct Output {
    format: Format,
    options: Options,
    sink: Sink,
    compress: bool,
    /// How the message of a failed write begins.
    failure: String,
    /// The newest report, when there is room for one only and it could not be taken back.
    held_back: Option<Snapshot>,
    views_mentioned: bool,
    closed: bool,
}

impl Output {
    /// Whether standard output carries something that stray text would spoil.
    pub fn machine_stdout(&self) -> bool {
        self.format != Format::Text && matches!(self.sink, Sink::Stdout)
    }

    /// Whether the reader of a pipe has gone. Further reports are dropped.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether a report is added to those before it, instead of taking their place.
    pub fn holds_many(&self) -> bool {
        self.format.is_sequence()
    }

    /// Delivers a command's only report.
    pub fn only(mut self, snapshot: &Snapshot) -> Result<()> {
        self.write(snapshot)
    }

    /// Delivers one report of a run. [`Self::finish`] must follow the last.
    pub fn emit(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.holds_many() || matches!(self.sink, Sink::File { .. }) {
            return self.write(snapshot);
        }
        let second = self.held_back.replace(snapshot.clone()).is_some();
        if !second && io::stderr().is_terminal() {
            let _ =
                writeln!(io::stderr(), "This format holds one report, written when tracing ends.");
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.held_back.take().map_or(Ok(()), |snapshot| self.write(&snapshot))
    }

    fn mention_other_views(&mut self, snapshot: &Snapshot) {
        let views: Vec<_> = snapshot.views().map(|(kind, _)| kind).collect();
        if let [first, others @ ..] = &views[..]
            && !others.is_empty()
            && self.format.has_one_view()
            && self.options.view.is_none()
            && !self.views_mentioned
        {
            self.views_mentioned = true;
            let others = others.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ");
            let shown = first.name();
            let _ =
                writeln!(io::stderr(), "This is the {shown} view; --view picks another: {others}.");
        }
    }

    fn write(&mut self, snapshot: &Snapshot) -> Result<()> {
        if self.closed {
            return Ok(());
        }
        if let Some(view) = self.options.view.filter(|&view| snapshot.view(view).is_none()) {
            bail!(
                "the {0} view was not traced; trace with --mode {0}, or drop --view",
                view.name()
            );
        }
        self.mention_other_views(snapshot);
        let mut report = render::render(snapshot, self.format, &self.options)?;
        if self.compress {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&report)?;
            report = encoder.finish()?;
        }
        // Peeks are the target's own data, and may be secrets.
        let mut sites = snapshot.views().flat_map(|(_, view)| &view.sites);
        let readers =
            if sites.any(|site| !site.peeks.is_empty()) { Readers::Owner } else { Readers::Usual };
        let written = if self.holds_many() {
            self.sink.append(&report, readers)
        } else {
            self.sink.replace(&report, readers)
        };
        self.closed = !was_read(written).with_context(|| self.failure.clone())?;
        Ok(())
    }
}
