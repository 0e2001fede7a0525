//! The cases, and what counts as right in each. A program's own comment describes its variants.

use super::subject::Source::{self, Native, Redis};

pub struct Row {
    pub name: &'static str,
    pub source: Source,
    pub variant: &'static str,
    pub answer: Answer,
    /// The time limit.
    pub seconds: u32,
    /// Words that the finding or its groups must contain.
    pub words: &'static [&'static str],
    /// How many memleaks trace the target at once. Each must be right.
    pub tracers: usize,
    /// For so many seconds it may truly grow, and to say so is no false alarm.
    pub loads_for: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    /// One finding, at the true rate, with all that the program's truth names.
    Leak,
    /// The same, and its blocks are said to be unreferenced.
    Unreferenced,
    /// The same as `Leak`, with this as the finding's `cause`.
    Cause(&'static str),
    /// Little is live, and the allocator keeps the rest.
    Retention,
    /// The measured cost is within the budget, and near the stated one.
    Cost,
    /// No report says that anything grows.
    NotGrowing,
    /// The same, and the last one says `clear`.
    Clear,
}

impl Row {
    const fn answer(self, answer: Answer) -> Self {
        Self { answer, ..self }
    }

    const fn variant(self, variant: &'static str) -> Self {
        Self { variant, ..self }
    }

    const fn words(self, words: &'static [&'static str]) -> Self {
        Self { words, ..self }
    }
}

const fn leak(name: &'static str, source: Source, seconds: u32) -> Row {
    Row {
        name,
        source,
        variant: "leak",
        answer: Answer::Leak,
        seconds,
        words: &[],
        tracers: 1,
        loads_for: 0,
    }
}

const fn healthy(name: &'static str, source: Source) -> Row {
    leak(name, source, 60).variant("healthy").answer(Answer::NotGrowing)
}

const GATEWAY: Source = Native("gateway.c", &[]);
const DELAYED_FREE: Source = Native("delayed_free.c", &[]);
const SESSIONS: Source = Native("sessions.cpp", &[]);
const TLS: Source = Native("tls_client.c", &["-lssl", "-lcrypto"]);
const RETAINED: Source = Native("retained.c", &[]);
const UNJOINED: Source = Native("unjoined.c", &[]);
const MAPPINGS: Source = Native("mappings.c", &[]);
const FORKER: Source = Native("forker.c", &[]);
const NODE: Source = Source::Script("node", "buffers.js");
const PERL: Source = Source::Script("perl", "cycle.pl");
const RUBY: Source = Source::Script("ruby", "worker.rb");
const PHP: Source = Source::Script("php", "worker.php");

pub const ROWS: &[Row] = &[
    leak("gateway-5000", GATEWAY, 60).variant("5000"),
    leak("gateway-50000", GATEWAY, 90).variant("50000"),
    leak("gateway-250000", GATEWAY, 180).variant("250000"),
    leak("gateway-skip", GATEWAY, 90).variant("skip"),
    leak("gateway-sizes", GATEWAY, 90).variant("sizes"),
    Row { tracers: 2, ..leak("gateway-two-tracers", GATEWAY, 60).variant("5000") },
    healthy("gateway-healthy", GATEWAY).answer(Answer::Clear),
    leak("delayed-free", DELAYED_FREE, 30),
    healthy("delayed-free-healthy", DELAYED_FREE),
    leak("redis", Redis, 60),
    healthy("redis-healthy", Redis),
    leak("sessions", SESSIONS, 60),
    healthy("sessions-healthy", SESSIONS),
    leak("tls", TLS, 60),
    healthy("tls-healthy", TLS),
    leak("node", NODE, 60).words(&["Buffer", "JavaScript"]),
    healthy("node-healthy", NODE),
    leak("java", Source::Java, 60),
    healthy("java-healthy", Source::Java),
    leak("retained", RETAINED, 60).answer(Answer::Retention).words(&["malloc_trim"]),
    Row { loads_for: 20, ..healthy("retained-healthy", RETAINED) },
    leak("unjoined", UNJOINED, 60).answer(Answer::Cause("mappings")).words(&["thread", "stack"]),
    healthy("unjoined-healthy", UNJOINED),
    leak("mappings", MAPPINGS, 60).answer(Answer::Cause("mappings")),
    healthy("mappings-healthy", MAPPINGS),
    leak("forker", FORKER, 60).answer(Answer::Cost),
    healthy("forker-healthy", FORKER),
    leak("python", Source::Python, 90),
    healthy("python-healthy", Source::Python),
    leak("gunicorn", Source::Web, 90).variant("wsgi"),
    healthy("gunicorn-healthy", Source::Web).variant("wsgi-healthy"),
    leak("flask", Source::Web, 90).variant("flask"),
    healthy("flask-healthy", Source::Web).variant("flask-healthy"),
    leak("django", Source::Web, 90).variant("django"),
    healthy("django-healthy", Source::Web).variant("django-healthy"),
    leak("python-extension", Source::Python, 90).variant("extension").answer(Answer::Unreferenced),
    healthy("python-extension-healthy", Source::Python).variant("extension-healthy"),
    healthy("python-cache-healthy", Source::Python).variant("cache"),
    healthy("python-garbage-healthy", Source::Python).variant("garbage"),
    leak("perl", PERL, 90).words(&["cycle"]),
    healthy("perl-healthy", PERL),
    leak("mojolicious", Source::Web, 90).variant("mojolicious").words(&["cycle"]),
    healthy("mojolicious-healthy", Source::Web).variant("mojolicious-healthy"),
    leak("ruby", RUBY, 90).answer(Answer::Cause("runtime")).words(&["Ruby"]),
    healthy("ruby-healthy", RUBY),
    leak("php", PHP, 90).answer(Answer::Cause("runtime")).words(&["PHP"]),
    healthy("php-healthy", PHP),
];
