//! The supervisor, its children, and the protocol between them.
