//! The workspace file: YAML in, edits out, and its schema.
