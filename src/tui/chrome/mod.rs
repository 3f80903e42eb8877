//! Draws what surrounds the panes: the title, the verdict and its sentence, the problem, the tabs on each frame and the footer.

pub mod footer;
mod offers;
pub mod problem;
pub mod tabs;
pub mod title;
pub mod verdict;
pub mod why;
