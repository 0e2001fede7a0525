//! Takes over the terminal, and sees to it that it is given back.

use std::io::{self, PipeReader, PipeWriter, Stdout, Write};
use std::os::fd::AsFd;

use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use ratatui::{Frame, Terminal};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

/// To the alternate screen; and back from it, with plain colours and the cursor showing.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?1049l\x1b[?25h";

pub struct Screen {
    terminal: Terminal<CrosstermBackend<Stdout>>,
    _guardian: Guardian,
}

impl Screen {
    pub fn open() -> io::Result<Self> {
        let _guardian = Guardian::start(termios::tcgetattr(io::stdout())?)?;
        let screen =
            Self { terminal: Terminal::new(CrosstermBackend::new(io::stdout()))?, _guardian };
        enable_raw_mode()?;
        io::stdout().write_all(ENTER)?;
        // A panic's message would be wiped away with the alternate screen.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
        }));
        Ok(screen)
    }

    /// Wipes out whatever others have written, and has the next frame drawn whole.
    pub fn clear(&mut self) -> io::Result<()> {
        self.terminal.clear()
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.terminal.draw(draw).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // Otherwise the terminal's own drop tries, and complains on a stderr that may be gone too.
        let _ = self.terminal.show_cursor();
        leave();
    }
}

/// The terminal may be gone, and then there is nothing to restore.
fn leave() {
    let _ = disable_raw_mode();
    let _ = io::stdout().write_all(LEAVE).and_then(|()| io::stdout().flush());
}

/// A child process that restores the terminal if we die without doing so, as under `kill -9`.
struct Guardian {
    pid: Pid,
    /// The kernel closes this however we end, which wakes the child.
    _lifeline: PipeWriter,
}

impl Guardian {
    fn start(modes: Termios) -> io::Result<Self> {
        let (watched, _lifeline) = io::pipe()?;
        let stdout = io::stdout();
        // SAFETY: the child makes only system calls and then exits, so it needs no lock that
        // another thread may have held.
        match unsafe { libc::fork() } {
            -1 => Err(io::Error::last_os_error()),
            child => match Pid::from_raw(child) {
                Some(pid) => Ok(Self { pid, _lifeline }),
                None => guard(&watched, &stdout, &modes),
            },
        }
    }
}

fn guard(watched: &PipeReader, terminal: &impl AsFd, modes: &Termios) -> ! {
    // SAFETY: plain system calls. Nothing uses the closed descriptors again, since this process
    // only leaves by `_exit`.
    unsafe {
        let _ = rustix::stdio::dup2_stdin(watched);
        // An inherited link would keep its probes in the target.
        libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0);
        // The first four may be sent to the whole job. The last would stop us from touching a
        // terminal that the shell has taken back.
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT, libc::SIGHUP, libc::SIGTTOU] {
            libc::signal(signal, libc::SIG_IGN);
        }
    }
    let _ = rustix::io::retry_on_intr(|| rustix::io::read(rustix::stdio::stdin(), &mut [0]));
    let _ = rustix::io::write(terminal, LEAVE);
    // A shell that has already set its own modes keeps them.
    let raw = |now: Termios| !now.output_modes.contains(OutputModes::OPOST);
    if termios::tcgetattr(terminal).is_ok_and(raw) {
        let _ = termios::tcsetattr(terminal, OptionalActions::Now, modes);
    }
    // SAFETY: ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(0) }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        let _ = rustix::process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}
