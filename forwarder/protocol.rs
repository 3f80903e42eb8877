//! The messages between the forwarder and klab. Both are compiled from this file.
//!
//! A connection starts with a `Greeting`. The forwarder then sends a `Call`, and serves klab's requests until `Return`.

use std::io::{self, Read, Write};

use super::wire::{Wire, message};

/// The variable that holds the path of klab's socket.
pub const SOCKET_VARIABLE: &str = "KLAB_EXEC_SOCKET";
/// The forwarder's only export, to which every stand-in function jumps.
pub const ENTRY: &str = "klab_forward";
/// The call by which a thread that `Request::Start` made says that its function has returned.
pub const CALLBACK_ENDED: &str = "callback_ended";
/// The number of every thread that `Request::Start` made.
pub const CALLBACK_THREAD: u64 = 0;

message! {
    struct Greeting {
        pid: u64,
        /// This tells the process from all others, and from the program that it ran before an `exec`.
        identity: u64,
        /// The identity of the process that it was forked from, or 0.
        parent: u64,
    }
}

message! {
    /// A call of a stand-in function, with whatever lay in the places that could hold its arguments.
    struct Call {
        thread: u64,
        /// The library and the function, as in `libcudart.so.13:cudaMalloc`.
        function: Vec<u8>,
        /// The registers for arguments, in order. On AArch64, the register for a result's address follows them.
        registers: Vec<u64>,
        stack: Vec<u64>,
    }
}

message! {
    /// What klab asks of a thread that is in a call. Only the requests that name a reply have one.
    enum Request {
        /// The reply is the bytes of all these ranges, each of which is an address and a length.
        0 => Read { ranges: Vec<(u64, u64)> },
        /// The reply is the C string at this address.
        1 => ReadText { address: u64 },
        2 => Write { address: u64, bytes: Vec<u8> },
        /// The reply is the address of a copy of the bytes, which is never freed.
        3 => Keep { bytes: Vec<u8> },
        /// Maps a file for sharing. The reply is its address, or 0.
        4 => Map { path: Vec<u8>, bytes: u64 },
        5 => Unmap { address: u64, bytes: u64 },
        /// The reply is the address of the function that this C string names, or 0.
        6 => Lookup { name: Vec<u8> },
        /// The reply is the return addresses on the thread's stack, innermost first.
        7 => Backtrace,
        /// Calls a function of the program with up to three words, on a new thread, and does not wait.
        8 => Start { function: u64, args: Vec<u64> },
        /// Writes to the C library's `stdout`, so that the text keeps its place among the program's own.
        9 => Print { text: Vec<u8> },
        10 => Exit { code: u8 },
        11 => Return { value: u64 },
    }
}
