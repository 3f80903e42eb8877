//! The language, from text to values.
