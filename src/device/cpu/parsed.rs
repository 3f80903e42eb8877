//! Keeps a module's syntax tree together with the text that it borrows from, so that the text is parsed only once.

use std::sync::Arc;

use crate::diagnostic::Diagnostic;
use crate::kernel::ptx;

pub struct ParsedPtx {
    /// This really borrows from `_source`. It is declared first, so that it is dropped first.
    tree: ptx::Module<'static>,
    /// The name and the text. Unlike a `Box`, an `Arc` may be moved while its contents are borrowed.
    _source: Arc<(String, String)>,
}

impl ParsedPtx {
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, Box<Diagnostic>> {
        let source = Arc::new((name.to_owned(), ptx::clean(bytes)));
        // SAFETY: the strings never change and outlive the tree, and `tree` lends it only for as long as `self` lives.
        let (name, text) = unsafe { &*Arc::as_ptr(&source) };
        Ok(Self { tree: ptx::parse(name, text)?, _source: source })
    }

    pub fn tree(&self) -> &ptx::Module<'_> {
        &self.tree
    }
}
