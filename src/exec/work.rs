//! Does the work that a program puts on a stream, or adds it to the graph that the stream is recording.

use std::time::Instant;

use super::caller::Caller;
use super::error::Result;
use super::launch::KernelLaunch;
use super::process::Process;
use super::protocol::Request;
use super::streams::StreamId;
use super::transfer::{Copy, Fill};
use crate::device::StreamEvent;

#[derive(Clone)]
pub enum Work {
    Launch(KernelLaunch),
    Copy(Copy),
    Fill(Fill),
    /// A call of one of the program's functions.
    Host {
        function: u64,
        args: Vec<u64>,
    },
    /// The recording of the event with this handle.
    Record(u64),
    /// The nodes of a graph, in an order that suits their dependencies. An empty node is an empty graph.
    Graph(Vec<Work>),
}

impl Process<'_> {
    pub fn submit(&mut self, caller: &mut Caller, stream: StreamId, work: Work) -> Result {
        if self.is_recording(stream)? {
            return self.record_work(stream, work);
        }
        self.enter_stream(stream)?;
        self.queued.push_back(work);
        self.perform_queued(caller)
    }

    /// Does the queued work, until that ends or a host function starts.
    pub fn perform_queued(&mut self, caller: &mut Caller) -> Result {
        while !self.is_in_callback
            && let Some(work) = self.queued.pop_front()
        {
            self.perform(caller, work).inspect_err(|_| self.queued.clear())?;
        }
        Ok(())
    }

    fn perform(&mut self, caller: &mut Caller, work: Work) -> Result {
        match work {
            _ if self.fault.is_some() => Ok(()),
            Work::Launch(launch) => self.launch(caller, &launch),
            Work::Copy(copy) => self.copy(caller, &copy),
            Work::Fill(fill) => self.fill(caller, &fill),
            Work::Host { function, args } => {
                // The function may tell any thread that the stream has come this far.
                self.wait_for_current_stream();
                self.flush_printed(caller)?;
                // The function may wait for something that the calling thread does next, such as to unlock a mutex.
                self.is_in_callback = true;
                caller.tell(Request::Start { function, args })
            }
            Work::Record(event) => {
                self.order(StreamEvent::Record { event, stream: self.ordering.current });
                let event = self.streams.event(event)?;
                event.time = Some(Instant::now());
                event.recording = None;
                Ok(())
            }
            Work::Graph(nodes) => {
                for node in nodes.into_iter().rev() {
                    self.queued.push_front(node);
                }
                Ok(())
            }
        }
    }
}
