//! The verdict on a site over many snapshots.

use memleak_common::stack::StackId;

use super::Origin;
use super::digest::Sign;
use super::gains::Sites;
use super::lives::{Entry, Life, Service};
use crate::analysis::verdict::{self, LEAST_WINDOWS};
use crate::analysis::{Estimate, History, Level, SiteKey};
use crate::snapshot::{Judgement, Pattern, Verdict};
use crate::units;

/// A single trace this long counts for as much as the least number of windows.
const LONG_TRACE_SECONDS: f64 = 600.0;
/// Growth that should have added this much to the process, and has not, was freed between windows.
const VISIBLE_BYTES: f64 = (16 << 20) as f64;

/// The sum of some windows.
struct Ledger {
    history: History,
    windows: usize,
    accounts: Vec<Account>,
}

#[derive(Clone, Default)]
struct Account {
    bytes: f64,
    /// In how many windows it gained, and the last of them, counted from 1.
    rises: usize,
    last_rise: usize,
    /// How often it had each sign, in the later half of the windows.
    signs: [usize; Sign::ALL.len()],
    /// The newest snapshot that lists it.
    origin: Option<Origin>,
}

/// Judges the sites of one view of one service.
pub(super) struct Judge<'a> {
    sites: &'a Sites,
    /// The snapshots of the newest process.
    entries: Vec<&'a Entry>,
    ledger: Ledger,
    /// The newest process was seen too little to be judged alone.
    pooled: bool,
    /// The last process before it that was seen enough.
    earlier: Option<Ledger>,
}

fn key(site: usize) -> SiteKey {
    SiteKey { stack: StackId(site as u64), backing: None }
}

impl Ledger {
    fn of(lives: &[Life], sites: &Sites) -> Self {
        let expected: usize = lives.iter().map(|life| sites.entries(life).len()).sum();
        let mut history = History::of_windows();
        let mut accounts = vec![Account::default(); sites.len()];
        let (mut windows, mut levels) = (0, Vec::new());
        for life in lives {
            let first = windows + 1;
            sites.walk(life, |stretch| {
                windows += 1;
                // Each process allocates once at its start, and those steps are not a staircase.
                let starting = lives.len() > 1 && windows == first;
                for gain in stretch.gains {
                    let account = &mut accounts[gain.site];
                    account.origin = Some(stretch.entry.origin);
                    account.signs[gain.sign as usize] += usize::from(windows * 2 > expected);
                    if !starting || gain.sign == Sign::Climbing {
                        account.bytes += gain.bytes;
                        if gain.bytes > 0.0 && account.last_rise < windows {
                            (account.rises, account.last_rise) = (account.rises + 1, windows);
                        }
                    }
                }
                levels.clear();
                levels.extend(accounts.iter().enumerate().filter(|(_, a)| a.bytes != 0.0).map(
                    |(site, a)| {
                        let bytes = Estimate::exact(a.bytes);
                        (key(site), Level { bytes, net_bytes: bytes, ..Level::default() })
                    },
                ));
                history.push(history.seconds() + stretch.seconds, &levels, None);
            });
        }
        Self { history, windows, accounts }
    }

    fn judge(&self, site: usize) -> Judgement {
        let account = &self.accounts[site];
        let mut judgement = self.history.judge(key(site), None);
        judgement.series = Vec::new();
        if self.windows < LEAST_WINDOWS {
            return judgement;
        }
        let listed: usize = account.signs.iter().sum();
        let mostly = |sign: Sign| account.signs[sign as usize] * 2 >= listed.max(1);
        let (windows, traced) =
            (units::count(self.windows as u64), units::seconds(self.history.seconds()));
        let (pattern, evidence) = match judgement.pattern {
            Some(Pattern::Climbing) => {
                let (gained, rises) =
                    (units::bytes(account.bytes), units::count(account.rises as u64));
                (
                    Pattern::Climbing,
                    format!(
                        "gained in {rises} of {windows} windows, {gained} in {traced} of tracing"
                    ),
                )
            }
            _ if mostly(Sign::Contested) => (Pattern::Contested, verdict::CONTESTED.into()),
            _ if mostly(Sign::Unproven) => (Pattern::Unproven, verdict::UNPROVEN.into()),
            _ if mostly(Sign::Replacing) => (
                Pattern::Replacing,
                format!("replaces what it holds, with no steady gain over {windows} windows"),
            ),
            Some(pattern) if pattern == Pattern::Level || mostly(Sign::Swinging) => {
                let evidence = match self.windows - account.last_rise {
                    _ if account.rises == 0 => format!("no gain in any of {windows} windows"),
                    ..=1 => format!("gives back what it gains, over {windows} windows"),
                    idle => format!(
                        "no gain in the last {} of {windows} windows",
                        units::count(idle as u64)
                    ),
                };
                (Pattern::Level, evidence)
            }
            _ => return judgement,
        };
        Judgement {
            pattern: Some(pattern),
            verdict: pattern.verdict(),
            evidence: Some(evidence),
            ..judgement
        }
    }
}

impl<'a> Judge<'a> {
    /// `service` has at least one life.
    pub fn new(service: &'a Service, sites: &'a Sites) -> Self {
        let is_enough = |life: &Life| {
            let entries = sites.entries(life);
            entries.len() >= LEAST_WINDOWS
                || entries.last().is_some_and(|last| last.window.seconds >= LONG_TRACE_SECONDS)
        };
        let (lives, last) = (&service.lives, service.lives.len() - 1);
        let earlier = lives[..last].iter().rposition(is_enough);
        let first = if is_enough(&lives[last]) { last } else { earlier.unwrap_or(0) };
        Self {
            sites,
            entries: sites.entries(&lives[last]),
            ledger: Ledger::of(&lives[first..], sites),
            pooled: first < last,
            earlier: earlier.filter(|_| first == last).map(|at| Ledger::of(&lives[at..=at], sites)),
        }
    }

    /// The newest snapshot that lists a site, if the site has gained anything.
    pub fn origin_of_gain(&self, site: usize) -> Option<Origin> {
        let account = &self.ledger.accounts[site];
        account.origin.filter(|_| account.bytes > 0.0)
    }

    /// `own` is what the newest snapshot says of the site.
    pub fn judge(&self, site: usize, own: Option<&Judgement>) -> Judgement {
        let mut judgement = self.ledger.judge(site);
        if let Some(own) = own.filter(|own| self.prefers(own, &judgement)) {
            judgement = Judgement { series: Vec::new(), ..own.clone() };
        }
        judgement.ignored = own.is_some_and(|own| own.ignored);
        if judgement.verdict == Verdict::Growing
            && let Some((pattern, evidence)) = self.objection(site, &judgement)
        {
            judgement.pattern = Some(pattern);
            (judgement.verdict, judgement.evidence) = (pattern.verdict(), Some(evidence));
        }
        judgement
    }

    /// A continuous trace saw every tick, where its snapshots show only their own moments. So if
    /// one makes up most of the life, its verdict stands unless the snapshots know better.
    fn prefers(&self, own: &Judgement, sum: &Judgement) -> bool {
        let Some(last) = self.entries.last().filter(|_| !self.pooled) else { return false };
        let snapshots = self.entries.iter().filter(|entry| last.continues(entry)).count();
        let is_most = last.window.seconds * 2.0 >= self.ledger.history.seconds()
            && (snapshots >= LEAST_WINDOWS || last.window.seconds >= LONG_TRACE_SECONDS);
        let sum_knows_better = match sum.verdict {
            Verdict::Growing => own.verdict == Verdict::Undecided,
            Verdict::Undecided => false,
            Verdict::Stable | Verdict::Turnover => {
                self.sites.is_cut(last) || own.verdict == Verdict::Undecided
            }
        };
        is_most && own.pattern.is_some() && !sum_knows_better
    }

    /// Why a site that climbs within its windows is not growing after all.
    fn objection(&self, site: usize, judgement: &Judgement) -> Option<(Pattern, String)> {
        let gained = self.ledger.accounts[site].bytes;
        if let Some(earlier) = &self.earlier
            && earlier.accounts[site].bytes >= gained
            && matches!(earlier.judge(site).verdict, Verdict::Stable | Verdict::Turnover)
        {
            let level = units::bytes(earlier.accounts[site].bytes);
            let evidence =
                format!("filling again; before the restart it levelled off after {level}");
            return Some((Pattern::Refilling, evidence));
        }
        if self.pooled {
            let before = self.ledger.windows.saturating_sub(self.entries.len());
            let stopped = self.ledger.accounts[site].last_rise <= before;
            let evidence =
                "grew before the restart, but not yet since; more windows would decide it";
            return stopped.then(|| (Pattern::Paused, evidence.into()));
        }
        let (first, last) = (self.entries.first()?, self.entries.last()?);
        let (start, end) = (first.memory?.start, last.memory?.end);
        let elapsed = last.window.end().duration_since(first.window.start).as_secs_f64();
        let untraced = elapsed - self.ledger.history.seconds();
        let expected =
            gained.min(judgement.net_bytes? as f64) * elapsed / self.ledger.history.seconds();
        let held =
            |usage: crate::snapshot::Usage| usage.resident_bytes() as f64 + usage.swap_bytes as f64;
        let grown =
            (held(end) - held(start)).max(end.virtual_bytes as f64 - start.virtual_bytes as f64);
        let has_gaps = untraced > elapsed / 4.0 && !last.continues(first);
        (has_gaps && expected > VISIBLE_BYTES && grown < expected / 10.0).then(|| {
            let evidence = format!(
                "gains in its windows, but the process has not grown by the {} that this implies; \
                 record --every would see what is freed between them",
                units::bytes(expected)
            );
            (Pattern::Drifting, evidence)
        })
    }
}
