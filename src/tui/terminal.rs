//! Taking over the terminal, and giving it back: on exit, on a panic, for Ctrl-Z and for `$EDITOR`.

use std::io::{self, BufWriter, Stdout};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{DisableBracketedPaste, DisableMouseCapture, EnableBracketedPaste};
use crossterm::style::Print;
use crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;

/// Clicks and the wheel only: crossterm's own command also reports every movement, which would wake an idle UI.
const REPORT_CLICKS: &str = "\x1b[?1000h\x1b[?1006h";

static TAKEN: AtomicBool = AtomicBool::new(false);

pub struct Terminal(ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>);

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            // Whichever thread it was, the screen is gone and the UI cannot go on.
            std::process::exit(101);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 18, io::stdout()));
        let terminal = Self(ratatui::Terminal::new(backend)?);
        take()?;
        Ok(terminal)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame)) -> io::Result<()> {
        self.0.draw(draw).map(drop)
    }

    /// Makes the next frame a whole one.
    pub fn repaint(&mut self) -> io::Result<()> {
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        execute!(self.0.backend_mut(), CopyToClipboard::to_clipboard_from(text))
    }

    /// Stops the whole job as the terminal would have, and returns when it is continued.
    pub fn suspend(&mut self) -> io::Result<()> {
        // A job that klab leads is klab alone. A child stopped halfway through being started would hold up the
        // thread that waits for it, and the shell would never hear that klab had stopped.
        // SAFETY: none of these calls touches memory.
        let stop = || unsafe {
            if libc::getpgrp() == libc::getpid() {
                libc::raise(libc::SIGTSTP)
            } else {
                libc::kill(0, libc::SIGTSTP)
            }
        };
        self.lend(stop).map(drop)
    }

    pub fn edit(&mut self, path: &Path, line: u32) -> io::Result<io::Result<ExitStatus>> {
        let set = |name| std::env::var(name).ok().filter(|editor: &String| !editor.trim().is_empty());
        let editor = set("VISUAL").or_else(|| set("EDITOR")).unwrap_or_else(|| "vi".into());
        let mut command = Command::new("sh");
        // The editor is shell text, as for git; the path is only ever an argument.
        command.arg("-c").arg(format!("{editor} \"$@\"")).arg("klab");
        if line > 0 && takes_line(&editor) {
            command.arg(format!("+{line}"));
        }
        command.arg(Path::new(".").join(path));
        self.lend(|| command.status())
    }

    /// While the terminal is lent, Ctrl-Z stops klab along with whoever has it, and Ctrl-C is for them alone.
    fn lend<T>(&mut self, borrower: impl FnOnce() -> T) -> io::Result<T> {
        extern "C" fn overlook(_: libc::c_int) {}
        give_back();
        let result = {
            let _stop = Disposition::set(libc::SIGTSTP, libc::SIG_DFL);
            let _interrupt = Disposition::set(libc::SIGINT, overlook as *const () as libc::sighandler_t);
            borrower()
        };
        take()?;
        self.repaint()?;
        Ok(result)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        give_back();
    }
}

fn take() -> io::Result<()> {
    crossterm::terminal::enable_raw_mode()?;
    TAKEN.store(true, Ordering::SeqCst);
    let clear = Clear(ClearType::All);
    execute!(io::stdout(), EnterAlternateScreen, clear, EnableBracketedPaste, Print(REPORT_CLICKS))
}

/// Errors are dropped: a terminal that has hung up needs no restoring.
fn give_back() {
    if TAKEN.swap(false, Ordering::SeqCst) {
        let mut out = io::stdout();
        let _ = execute!(out, DisableMouseCapture, DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
        let _ = crossterm::terminal::disable_raw_mode();
    }
}

/// Other editors would open `+12` as a file.
fn takes_line(editor: &str) -> bool {
    let program = editor.split_whitespace().next().and_then(|path| path.rsplit('/').next());
    let known = ["vi", "vim", "nvim", "nano", "emacs", "emacsclient", "micro", "kak", "hx"];
    program.is_some_and(|program| known.contains(&program))
}

/// A signal's handler, replaced until this is dropped.
struct Disposition(libc::c_int, libc::sigaction);

impl Disposition {
    fn set(signal: libc::c_int, handler: libc::sighandler_t) -> Self {
        // SAFETY: all zeros is a valid `sigaction`, both pointers are to live values, and the handlers given here do nothing.
        unsafe {
            let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
            new.sa_sigaction = handler;
            new.sa_flags = libc::SA_RESTART;
            libc::sigaction(signal, &new, &mut old);
            Self(signal, old)
        }
    }
}

impl Drop for Disposition {
    fn drop(&mut self) {
        // SAFETY: this puts back what `sigaction` itself returned.
        unsafe { libc::sigaction(self.0, &self.1, std::ptr::null_mut()) };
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
