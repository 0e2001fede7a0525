//! The screen of `memleak top`: its state, what keys do to it, and how it is drawn.

mod draw;
mod keys;
mod rows;
mod table;

use std::sync::Arc;

pub use keys::Request;
use ratatui::widgets::TableState;
use rows::{Baseline, Order, Row};

use crate::model::{Site, Snapshot, View, ViewKind};

#[derive(Default)]
pub struct Top {
    snapshot: Arc<Snapshot>,
    /// Which of the snapshot's views is shown.
    tab: usize,
    order: Order,
    filter: String,
    baseline: Option<Baseline>,
    rows: Vec<Row>,
    cursor: TableState,
    /// How many lines the list or the stack had room for when it was last drawn.
    page: usize,
    mode: Mode,
    paused: bool,
    /// The newest snapshot, while the display is paused.
    waiting: Option<Arc<Snapshot>>,
    /// Shown in place of the keys until the next is pressed.
    message: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Mode {
    #[default]
    List,
    Filter,
    /// The selected site in full, scrolled by so many lines.
    Site(usize),
    /// All that is known of the target, and the keys.
    Info(usize),
}

impl Top {
    pub fn show(&mut self, snapshot: Arc<Snapshot>) {
        if self.paused {
            self.waiting = Some(snapshot);
            return;
        }
        // The cursor rests on the first row, or else follows its site wherever that now ranks.
        let resting = self.cursor.selected() == Some(0) && !matches!(self.mode, Mode::Site(_));
        let followed = self.selected().filter(|_| !resting).map(rows::identity);
        self.snapshot = snapshot;
        self.rows = self.rows_keeping(followed.filter(|_| matches!(self.mode, Mode::Site(_))));
        let sites = self.view().map_or(&[][..], |(_, view)| &view.sites);
        let place =
            self.rows.iter().position(|row| Some(rows::identity(&sites[row.site])) == followed);
        if place.is_none() && matches!(self.mode, Mode::Site(_)) {
            self.mode = Mode::List;
        }
        self.cursor.select(Some(place.unwrap_or(0)));
    }

    pub fn say(&mut self, message: String) {
        self.message = Some(crate::units::printable(&message));
    }

    /// The one on display.
    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    fn view(&self) -> Option<(ViewKind, &View)> {
        self.snapshot.views().nth(self.tab).or_else(|| self.snapshot.views().next())
    }

    fn selected(&self) -> Option<&Site> {
        self.view()?.1.sites.get(self.rows.get(self.cursor.selected()?)?.site)
    }

    /// Starts again from the first row, after a change in what is listed.
    fn relist(&mut self) {
        self.rows = self.rows_keeping(None);
        self.cursor = TableState::new().with_selected(0);
    }
}
