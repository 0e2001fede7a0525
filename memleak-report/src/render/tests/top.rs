//! The live view, on a terminal that is only a buffer.

use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::KeyCode;

use super::{service, sites};
use crate::render::top::Top;

pub fn screen(top: &mut Top, (width, height): (u16, u16)) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    let cells = &terminal.draw(|frame| top.draw(frame)).unwrap().buffer.content;
    let lines = cells.chunks(usize::from(width.max(1)));
    let lines = lines.map(|line| line.iter().map(|cell| cell.symbol()).collect::<String>());
    lines.map(|line| line.trim_end().to_owned() + "\n").collect()
}

fn showing_service() -> Top {
    let mut top = Top::default();
    top.show(service().into());
    top
}

fn after(top: &mut Top, keys: &str) -> String {
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\x1b' => KeyCode::Esc,
            letter => KeyCode::Char(letter),
        };
        top.press(code.into());
    }
    screen(top, (80, 24))
}

#[test]
fn a_small_terminal_has_the_verdict_the_doubts_and_the_sites() {
    let mut top = showing_service();
    insta::assert_snapshot!(after(&mut top, "") + &after(&mut top, "\n"));
}

#[test]
fn an_open_site_stays_open_when_its_rank_changes() {
    let mut top = showing_service();
    assert!(after(&mut top, "j\n").contains("cache_put"));
    let mut next = service();
    sites(&mut next).swap(0, 1);
    top.show(next.into());
    let shown = after(&mut top, "");
    assert!(shown.contains("cache_put") && !shown.contains("open_session"), "{shown}");
}

#[test]
fn a_baseline_lists_only_what_changed_and_a_pause_holds_it_back() {
    let mut top = showing_service();
    assert!(after(&mut top, "bp").contains("Nothing has changed"));
    let mut next = service();
    sites(&mut next)[1].bytes -= 2048;
    top.show(next.into());
    assert!(after(&mut top, "").contains("Nothing has changed"));
    let shown = after(&mut top, "p");
    assert!(shown.contains("-2.0 KiB") && !shown.contains("Session"), "{shown}");
    assert!(after(&mut top, "\x1b").contains("Session"));
}
