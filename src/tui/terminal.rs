//! Puts the terminal into the UI's mode, and restores it on exit, on a panic, for Ctrl-Z and for `$EDITOR`.

use std::io::{self, BufWriter, Stdout};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;

use crate::log::LogFailure;
use crate::text::base_name;

/// Turns on reports of clicks and the wheel only. crossterm's own command also reports every movement, which
/// would wake an idle UI.
const REPORT_CLICKS: &str = "\x1b[?1000h\x1b[?1006h";

/// This is enough for a whole frame, which then reaches the terminal in one write.
const OUTPUT_BUFFER_BYTES: usize = 256 << 10;
/// The status with which Rust ends a process whose main thread panics.
const PANIC_EXIT_CODE: i32 = 101;

/// Whether the terminal is in the UI's mode, and so needs restoring.
static IN_UI_MODE: AtomicBool = AtomicBool::new(false);

/// The terminal in raw mode on the alternate screen. Dropping it restores the terminal.
///
/// ratatui's own terminal is never dropped, because that panics once the window has been closed.
pub struct Terminal(ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let default_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore();
            default_hook(panic);
            // Whichever thread it was, the screen is gone and the UI cannot go on.
            std::process::exit(PANIC_EXIT_CODE);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, io::stdout()));
        let terminal = Self(ManuallyDrop::new(ratatui::Terminal::new(backend)?));
        enter_ui_mode()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(draw)?;
        Ok(())
    }

    /// Makes the next frame redraw every cell.
    pub fn repaint(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(self.0.backend_mut(), CopyToClipboard::to_clipboard_from(text))
    }

    /// Stops the whole process group as Ctrl-Z would have, and returns when it is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        // If klab leads the process group, only klab is stopped. A child stopped halfway through being started
        // would block the thread that waits for it, and the shell would never hear that klab had stopped.
        // SAFETY: none of these calls touches memory.
        let stop = || unsafe {
            if libc::getpgrp() == libc::getpid() {
                libc::raise(libc::SIGTSTP)
            } else {
                libc::kill(0, libc::SIGTSTP)
            }
        };
        self.lend(stop)?;
        Ok(())
    }

    /// Runs the user's editor on a file. The outer error is the terminal's, and the inner one is the editor's.
    pub fn edit(&mut self, path: &Path, line: Option<u32>) -> io::Result<io::Result<ExitStatus>> {
        let variable = |name| std::env::var(name).ok().filter(|editor: &String| !editor.trim().is_empty());
        let editor = variable("VISUAL").or_else(|| variable("EDITOR")).unwrap_or_else(|| "vi".into());
        let mut command = Command::new("sh");
        // The editor is shell text, as for git; the path is only ever an argument.
        command.arg("-c").arg(format!("{editor} \"$@\"")).arg("klab");
        if let Some(line) = line
            && accepts_line_argument(&editor)
        {
            command.arg(format!("+{line}"));
        }
        command.arg(Path::new(".").join(path));
        self.lend(|| command.status())
    }

    /// Restores the terminal while `borrower` runs. Meanwhile Ctrl-Z stops klab along with the borrower, and
    /// Ctrl-C interrupts only the borrower.
    fn lend<T>(&mut self, borrower: impl FnOnce() -> T) -> io::Result<T> {
        extern "C" fn do_nothing(_: libc::c_int) {}
        restore();
        let result = {
            let _stop = SignalHandlerGuard::set(libc::SIGTSTP, libc::SIG_DFL);
            let _interrupt =
                SignalHandlerGuard::set(libc::SIGINT, do_nothing as *const () as libc::sighandler_t);
            borrower()
        };
        enter_ui_mode()?;
        self.repaint()?;
        Ok(result)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

/// Waits until the terminal is closed, or `limit` passes. Returns whether it is closed.
pub fn wait_for_hang_up(limit: Option<Duration>) -> bool {
    // A hang-up is reported although no event is asked for.
    let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: 0, revents: 0 };
    // SAFETY: `poll` is given one record, which outlives the call.
    unsafe { libc::poll(&mut input, 1, limit.map_or(-1, |limit| limit.as_millis() as i32)) > 0 }
}

fn enter_ui_mode() -> io::Result<()> {
    crossterm::terminal::enable_raw_mode()?;
    IN_UI_MODE.store(true, Ordering::SeqCst);
    let clear = Clear(ClearType::All);
    execute!(io::stdout(), EnterAlternateScreen, clear, EnableBracketedPaste, Print(REPORT_CLICKS))
}

/// Restores the terminal. Errors are only logged, since a terminal that has hung up needs no restoring.
pub fn restore() {
    if IN_UI_MODE.swap(false, Ordering::SeqCst) {
        let mut out = io::stdout();
        execute!(out, DisableMouseCapture, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show)
            .or_log("leave the alternate screen");
        crossterm::terminal::disable_raw_mode().or_log("leave raw mode");
    }
}

/// Returns whether an editor is known to read `+12` as a line number. Others would open it as a file.
fn accepts_line_argument(editor: &str) -> bool {
    let program = editor.split_whitespace().next().map(base_name);
    let known = ["vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak", "hx"];
    program.is_some_and(|program| known.contains(&program))
}

/// Replaces a signal's handler until it is dropped.
struct SignalHandlerGuard {
    signal: libc::c_int,
    previous: libc::sigaction,
}

impl SignalHandlerGuard {
    fn set(signal: libc::c_int, handler: libc::sighandler_t) -> Self {
        // SAFETY: all zeros is a valid `sigaction`, both pointers are to live values, and the handlers given
        // here do nothing.
        unsafe {
            let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            new.sa_sigaction = handler;
            new.sa_flags = libc::SA_RESTART;
            libc::sigaction(signal, &new, &mut old);
            Self { signal, previous: old }
        }
    }
}

impl Drop for SignalHandlerGuard {
    fn drop(&mut self) {
        // SAFETY: this puts back what `sigaction` itself returned.
        unsafe { libc::sigaction(self.signal, &self.previous, std::ptr::null_mut()) };
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use portable_pty::{CommandBuilder, PtySize, native_pty_system};

    /// Runs itself again on a pseudo-terminal, where another thread panics.
    #[test]
    fn a_panic_is_printed_on_the_restored_terminal() {
        if std::env::var_os("KLAB_TEST_PANIC").is_some() {
            let _terminal = super::Terminal::open().unwrap();
            let _ = std::thread::spawn(|| panic!("on purpose")).join();
        }
        let mut command = CommandBuilder::new(std::env::current_exe().unwrap());
        command.args(["--nocapture", "a_panic_is_printed_on_the_restored_terminal"]);
        command.env("KLAB_TEST_PANIC", "1");
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut child = pty.slave.spawn_command(command).unwrap();
        drop(pty.slave);
        let mut output = Vec::new();
        pty.master.try_clone_reader().unwrap().read_to_end(&mut output).unwrap();
        let mut terminal = vt100::Parser::default();
        terminal.process(&output);

        assert_eq!(child.wait().unwrap().exit_code(), 101);
        assert!(!terminal.screen().alternate_screen() && terminal.screen().contents().contains("on purpose"));
        assert_ne!(pty.master.get_termios().unwrap().local_flags.bits() & libc::ICANON, 0);
    }
}
