//! Whole jobs on a device.
