//! The PTX parser.
