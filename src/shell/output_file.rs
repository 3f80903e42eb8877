//! Collects what a process prints, in a temporary file of bounded size.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Command;

use crate::log::LogFailure;

const MAX_READ_BYTES: u64 = 1 << 20;
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A file, unlike a pipe, neither fills up nor stays open in a server that the process leaves behind.
pub struct OutputFile(File);

impl OutputFile {
    /// Makes a new file the command's standard output and error.
    pub fn attach(command: &mut Command) -> io::Result<Self> {
        // A process that appends goes on at the start once the file is emptied.
        let file = tempfile::Builder::new().append(true).tempfile()?.into_file();
        command.stdout(file.try_clone()?).stderr(file.try_clone()?);
        Ok(Self(file))
    }

    pub fn clear(&self) {
        self.0.set_len(0).or_log("empty the output of a process");
    }

    /// Empties the file if it is large, so that a process that prints without end cannot fill the disk.
    pub fn limit_size(&self) {
        if self.size() > MAX_FILE_BYTES {
            self.clear();
        }
    }

    /// Returns the end of what was printed.
    pub fn read(&self) -> String {
        let size = self.size();
        let start = size.saturating_sub(MAX_READ_BYTES);
        let mut bytes = vec![0; (size - start) as usize];
        self.0.read_exact_at(&mut bytes, start).or_log("read the output of a process");
        String::from_utf8_lossy(&bytes).into_owned()
    }

    fn size(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }
}
