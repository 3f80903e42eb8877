//! The one loop that owns the state. It sleeps until a key, a signal, the lab or a background job has something to say.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event as Input};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use super::app::{App, Effect, Sequel};
use super::screen;
use super::terminal::Terminal;
use crate::lab::{self, Lab};

/// However much the lab has to say, a frame is drawn this often.
const LONGEST_BATCH: Duration = Duration::from_millis(5);

enum Message {
    Input(io::Result<Input>),
    Lab(Box<lab::Event>),
    Signal(i32),
    Finished(Sequel),
}

/// Runs until the user quits, or gives the signal that ended it.
pub fn run(mut app: App) -> io::Result<Option<i32>> {
    let (sender, messages) = mpsc::channel();
    forward_signals(sender.clone())?;
    let events = sender.clone();
    let lab = Lab::start(app.options.clone(), move |event| drop(events.send(Message::Lab(event.into()))));
    // Opened after the lab, so that it is given back first, however long the lab takes to end.
    let mut terminal = Terminal::open()?;
    let next_input = forward_input(sender.clone());

    let mut read_on = false;
    loop {
        let (width, height) = crossterm::terminal::size()?;
        app.fit(width, height);
        for effect in app.take_effects() {
            match effect {
                Effect::Lab(command) => lab.send(command),
                Effect::Copy(text) => terminal.copy(&text)?,
                Effect::Repaint => terminal.repaint()?,
                Effect::Suspend => terminal.suspend()?,
                Effect::Editor(path, line) => app.editor_closed(terminal.edit(&path, line)?),
                Effect::Background(job) => {
                    let sender = sender.clone();
                    thread::spawn(move || drop(sender.send(Message::Finished(job()))));
                }
                Effect::Quit => return Ok(None),
            }
        }
        if app.has_effects() || crossterm::terminal::size()? != (width, height) {
            continue;
        }
        if std::mem::take(&mut read_on) {
            let _ = next_input.send(());
        }
        terminal.draw(|frame| screen::draw(&app, frame.buffer_mut()))?;

        for message in batch(&messages, app.next_tick()) {
            match message {
                Message::Input(input) => {
                    app.input(input?);
                    // What follows a key that hands the terminal over is not ours to read.
                    read_on = app.has_effects();
                    if !read_on {
                        let _ = next_input.send(());
                    }
                }
                Message::Lab(event) => app.hear(*event),
                Message::Finished(sequel) => sequel(&mut app),
                Message::Signal(SIGTSTP) => terminal.suspend()?,
                Message::Signal(signal) => return Ok(Some(signal)),
            }
        }
        app.tick(Instant::now());
    }
}

/// Waits for one message, then takes those that are already waiting.
fn batch(messages: &Receiver<Message>, patience: Option<Duration>) -> impl Iterator<Item = Message> {
    let first = match patience {
        Some(patience) => messages.recv_timeout(patience).ok(),
        None => messages.recv().ok(),
    };
    let start = Instant::now();
    let rest =
        std::iter::from_fn(move || (start.elapsed() < LONGEST_BATCH).then(|| messages.try_recv().ok())?);
    first.into_iter().chain(rest)
}

/// Reads one event for each acknowledgement, so that nothing is reading the terminal while an editor has it.
fn forward_input(sender: Sender<Message>) -> Sender<()> {
    let (acknowledge, acknowledged) = mpsc::channel();
    thread::spawn(
        move || {
            while sender.send(Message::Input(event::read())).is_ok() && acknowledged.recv().is_ok() {}
        },
    );
    acknowledge
}

fn forward_signals(sender: Sender<Message>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP])?;
    thread::spawn(move || signals.forever().try_for_each(|signal| sender.send(Message::Signal(signal)).ok()));
    Ok(())
}
