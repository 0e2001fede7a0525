//! The flags that silence known sites.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use memleak_report::analysis::assess;
use memleak_report::model::{Frame, Module, Snapshot, ViewKind};
use memleak_report::names::short_name;

use crate::output::text;

#[derive(Clone, Default, clap::Args)]
pub struct IgnoreArgs {
    /// List sites with a matching frame, but never as a finding
    ///
    /// PATTERN is looked for in each frame's function, by its short and its full name, and, if it has a dot or a slash, in its
    /// source file and module. `*` stands for any text; `^` and `$` tie it to the start and the end.
    /// A site's id or key matches too; so does a group's key, type or first holder.
    #[arg(long, value_name = "PATTERN")]
    ignore: Vec<String>,
    /// Read patterns for --ignore from FILE, one a line; `#` starts a comment
    #[arg(long, value_name = "FILE")]
    ignore_file: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub struct Ignore {
    patterns: Vec<String>,
}

impl IgnoreArgs {
    pub fn resolve(&self) -> Result<Ignore> {
        ensure!(
            self.ignore.iter().all(|pattern| !pattern.trim().is_empty()),
            "an empty --ignore would match every site; give part of a function's name"
        );
        let mut patterns = self.ignore.clone();
        for path in &self.ignore_file {
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| text::decode(file, &mut bytes))
                .with_context(|| format!("cannot read --ignore-file {}", path.display()))?;
            match String::from_utf8(bytes) {
                Ok(text) if !text.contains('\0') => patterns.extend(lines(&text).map(String::from)),
                _ => bail!("--ignore-file {} is not UTF-8 text; save it as that", path.display()),
            }
        }
        Ok(Ignore { patterns })
    }
}

/// The patterns in a file. Rust's closures have a `#` in their names, so a comment's follows a space.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\n', '\r']).filter_map(|line| {
        let line = line.trim();
        let line =
            [" #", "\t#"].iter().fold(line, |line, mark| line.split(mark).next().unwrap_or(line));
        (!line.is_empty() && !line.starts_with('#')).then(|| line.trim_end())
    })
}

impl Ignore {
    /// Marks the matching sites, and gives the verdict on the target that follows from that.
    pub fn mark(&self, snapshot: &mut Snapshot) {
        if !self.patterns.is_empty() || snapshot.assessment.is_none() {
            self.mark_sites(snapshot);
            assess(snapshot, 0.0);
        }
    }

    /// Marks the matching sites, and puts them after the others.
    pub fn mark_sites(&self, snapshot: &mut Snapshot) {
        if self.patterns.is_empty() {
            return;
        }
        let frames: Vec<bool> =
            snapshot.frames.iter().map(|frame| self.matches(frame, &snapshot.modules)).collect();
        for kind in ViewKind::ALL {
            let Some(view) = snapshot.view_mut(kind) else { continue };
            for site in &mut view.sites {
                let names = [site.id, site.key].map(|hash| hash.to_string());
                site.judgement.ignored |=
                    self.patterns.iter().any(|pattern| names.contains(pattern))
                        || site.stack.iter().any(|&frame| frames.get(frame) == Some(&true));
            }
            view.sites.sort_by_cached_key(|site| site.judgement.ignored);
        }
        for group in snapshot.census.iter_mut().flat_map(|census| &mut census.groups) {
            let holder = group.holding.held_by.iter().flatten().take(1);
            let names: Vec<_> = group.type_name.iter().chain(holder).collect();
            group.judgement.ignored |= self.patterns.iter().any(|pattern| {
                *pattern == group.key.to_string() || names.iter().any(|name| found(pattern, name))
            });
        }
    }

    fn matches(&self, frame: &Frame, modules: &[Module]) -> bool {
        let module = frame.module.and_then(|index| modules.get(index));
        // A path is searched only as far as the pattern looks like one: `cache` must not silence
        // the whole of a program called memcached.
        let paths = [frame.file.as_deref(), module.map(|module| module.path.as_str())];
        let short = frame.function.as_deref().map(short_name);
        let names = [frame.function.as_deref(), short.as_deref()];
        self.patterns.iter().any(|pattern| {
            let paths =
                paths.into_iter().flatten().filter_map(|path| match path.rsplit_once('/') {
                    _ if !pattern.contains(['/', '.']) => None,
                    Some((_, name)) if !pattern.contains('/') => Some(name),
                    _ => Some(path),
                });
            names.into_iter().flatten().chain(paths).any(|text| found(pattern, text))
        })
    }
}

/// Whether `pattern` occurs in `text`.
fn found(pattern: &str, text: &str) -> bool {
    let (at_start, pattern) = pattern.strip_prefix('^').map_or((false, pattern), |p| (true, p));
    let (at_end, pattern) = pattern.strip_suffix('$').map_or((false, pattern), |p| (true, p));
    let mut parts = pattern.split('*');
    let mut rest = Some(text);
    if at_start {
        rest = text.strip_prefix(parts.next().unwrap_or_default());
    }
    if at_end {
        rest = rest.and_then(|rest| match parts.next_back() {
            Some(part) => rest.strip_suffix(part),
            None => rest.is_empty().then_some(rest),
        });
    }
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_text_with_stars_and_anchors() {
        for pattern in ["cache", "lru_*_put", "^lru", "put$", "^lru_cache_put$", "^lru*put$", "*"] {
            assert!(found(pattern, "lru_cache_put"), "{pattern}");
        }
        for pattern in ["Cache", "put*lru", "^cache", "cache$", "^lru$", "^lru_cache*cache_put$"] {
            assert!(!found(pattern, "lru_cache_put"), "{pattern}");
        }
    }

    #[test]
    fn a_plain_word_does_not_match_paths() {
        let modules = [Module { path: "/opt/cache/libssl.so.3".into(), build_id: None }];
        let frame = Frame { file: Some("src/pool.c".into()), module: Some(0), ..Frame::default() };
        let matches =
            |pattern: &str| Ignore { patterns: vec![pattern.into()] }.matches(&frame, &modules);
        assert!(["libssl.so", "^pool.c$", "/opt/cache/", "src/*.c"].into_iter().all(matches));
        assert!(!["cache", "pool", "cache*.so"].into_iter().any(matches));
    }

    #[test]
    fn a_file_may_have_comments_blank_lines_and_come_from_windows() {
        let text = "# known\r\n\r\n  lru_put  # bounded\r\nrun::{closure#0}\r\n";
        assert_eq!(lines(text).collect::<Vec<_>>(), ["lru_put", "run::{closure#0}"]);
    }
}
