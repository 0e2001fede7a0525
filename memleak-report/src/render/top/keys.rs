//! What the keys do.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::rows::{Baseline, Order};
use super::{Mode, Top};

/// What only the command can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Save,
    Redraw,
    Quit,
}

/// A key, its reminder on the last line, and its explanation.
pub const KEYS: [(&str, &str, &str); 10] = [
    ("q", "quit", "detach and leave; so does Ctrl-C"),
    ("?", "info", "this page"),
    ("Enter", "stack", "open the selected site, or go back"),
    ("/", "filter", "list only sites with this text in a frame; Esc clears it"),
    ("s", "sort", "by the next column"),
    ("b", "baseline", "mark this moment, and list what changes from it; Esc clears it"),
    ("w", "save", "write the snapshot to the current directory"),
    ("v", "view", "the next of the views that --mode traces; so does Tab"),
    ("p", "pause", "freeze the display, while tracing goes on"),
    ("↑↓", "move", "also j, k, PgUp, PgDn, Home and End"),
];

impl Top {
    pub fn press(&mut self, key: KeyEvent) -> Option<Request> {
        self.message = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return match key.code {
                KeyCode::Char('c') => Some(Request::Quit),
                KeyCode::Char('l') => Some(Request::Redraw),
                _ => None,
            };
        }
        match (self.mode, key.code) {
            (Mode::Filter, code) => self.edit_filter(code),
            (_, KeyCode::Char('q')) => return Some(Request::Quit),
            (_, KeyCode::Char('w')) => return Some(Request::Save),
            (_, KeyCode::Char('p' | ' ')) => self.toggle_pause(),
            (Mode::List, code) => self.command(code),
            (_, KeyCode::Enter | KeyCode::Esc | KeyCode::Left | KeyCode::Char('?')) => {
                self.mode = Mode::List;
            }
            (Mode::Site(line), code) => self.mode = Mode::Site(self.moved(line, code)),
            (Mode::Info(line), code) => self.mode = Mode::Info(self.moved(line, code)),
        }
        None
    }

    fn command(&mut self, code: KeyCode) {
        match code {
            KeyCode::Enter | KeyCode::Right if self.selected().is_some() => {
                self.mode = Mode::Site(0)
            }
            KeyCode::Char('?' | 'h') | KeyCode::F(1) => self.mode = Mode::Info(0),
            KeyCode::Char('/') => self.mode = Mode::Filter,
            KeyCode::Char('s') => {
                self.order = self.order.next();
                self.relist();
            }
            KeyCode::Char('v') | KeyCode::Tab => self.next_view(),
            KeyCode::Char('b') => {
                (self.baseline, self.order) = (Some(Baseline::of(&self.snapshot)), Order::Change);
                self.relist();
            }
            KeyCode::Esc if !self.filter.is_empty() => self.edit_filter(code),
            KeyCode::Esc if self.baseline.is_some() => {
                (self.baseline, self.order) = (None, Order::Suspicion);
                self.relist();
            }
            _ => {
                let row = self.moved(self.cursor.selected().unwrap_or(0), code);
                self.cursor.select(Some(row.min(self.rows.len().saturating_sub(1))));
            }
        }
    }

    fn edit_filter(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) if !letter.is_control() => self.filter.push(letter),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Esc => (self.filter, self.mode) = (String::new(), Mode::List),
            KeyCode::Enter | KeyCode::Up | KeyCode::Down => self.mode = Mode::List,
            _ => return,
        }
        self.relist();
    }

    fn next_view(&mut self) {
        match self.snapshot.views().count() {
            ..2 => self.say("Only this view is traced. --mode all traces the others too.".into()),
            views => {
                self.tab = (self.tab + 1) % views;
                self.relist();
            }
        }
    }

    fn toggle_pause(&mut self) {
        self.paused = !self.paused;
        if let Some(snapshot) = self.waiting.take() {
            self.show(snapshot);
        }
    }

    /// Where a key takes a cursor. The caller holds it within the list.
    fn moved(&self, line: usize, code: KeyCode) -> usize {
        match code {
            KeyCode::Up | KeyCode::Char('k') => line.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => line.saturating_add(1),
            KeyCode::PageUp => line.saturating_sub(self.page),
            KeyCode::PageDown => line.saturating_add(self.page),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            _ => line,
        }
    }
}
